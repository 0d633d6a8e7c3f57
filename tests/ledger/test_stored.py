"""What earlier versions stored still opens whole. stored/write.sh makes a folder for each format."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import farm
from farm.records import FORMAT, OLDEST_FORMAT

STORED = Path(__file__).parents[1] / "stored"
FOLDERS = [STORED / f"format-{number}" for number in range(OLDEST_FORMAT, FORMAT + 1)]
THE_SAME_IN_EVERY_RUN = ["case_id", "status", "checked", "source_hash", "rel_error"]


def columns(rows, names):
    return [{name: row[name] for name in names} for row in rows]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_ledger_gives_its_rows_again_and_its_waiting_runs_finish(site, folder):
    (site.home / "server").mkdir(parents=True)
    shutil.copy(folder / "dump.rdb", site.home / "server" / "appendonly.aof")  # a log may begin with a dump
    site.call("workers", "start", "--cpus", "1")
    runs = json.loads(site.call("status", "--json").stdout)
    files = sorted(folder.glob("*.parquet"))
    assert len(runs) == 2 * len(files) > 0
    for file in files:
        stored = pq.read_table(file).to_pylist()
        finished = stored[0]["run_id"]
        (waiting,) = {run["id"] for run in runs if run["name"] == file.stem} - {finished}
        assert columns(site.collect(finished), stored[0]) == stored
        assert columns(site.collect(waiting), THE_SAME_IN_EVERY_RUN) == columns(stored, THE_SAME_IN_EVERY_RUN)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_result_file_opens(site, folder):
    for file in folder.glob("*.parquet"):
        stored = pq.read_table(file).to_pylist()
        assert columns(farm.read(file).to_pylist(), stored[0]) == stored
    assert "relative error" in site.call("show", folder).stdout
    site.call("report", folder, "-o", "report.html")
    assert "doubling" in (site.folder / "report.html").read_text()
    site.call("compare", folder / "plain.parquet", folder / "plain.parquet", expect=4)  # some rows are wrong
