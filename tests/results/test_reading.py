"""Which files open, and what is said of those that do not."""

import subprocess
import sys

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from farm import read
from farm.errors import BadInput
from made_up import case, farm, write


@pytest.fixture
def file(tmp_path):
    rows = [case(name, us, params={"k": k}) for k in (1, 2) for name, us in (("a", 20.0), ("b", 30.0), ("c", "oom"))]
    return write(tmp_path / "a.parquet", rows)


def rewritten(file, change):
    pq.write_table(change(pq.read_table(file)), file)


def with_column(name, value):
    return lambda file: rewritten(file, lambda table: pa.table(table.to_pydict() | {name: [value] * len(table)}))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: file.unlink(), "No such file"),
        (lambda file: file.write_bytes(b""), "is empty"),
        (lambda file: file.write_text("a,b\n1,2\n"), "is not a Parquet file"),
        (lambda file: file.write_bytes(file.read_bytes()[:-20]), "cut short or damaged"),
        (lambda file: file.write_bytes(b"PAR1" + bytes(500) + file.read_bytes()[504:]), "cut short or damaged"),
        (lambda file: pq.write_table(pa.table({"x": [1]}), file), "not a farm result file"),
        (lambda file: rewritten(file, lambda t: t.replace_schema_metadata({"farm.format": "99"})), "Upgrade farm"),
        (with_column("median_us", "fast"), "the column median_us holds string"),
        (with_column("card_gbps", "fast"), "the column card_gbps holds string"),
        (with_column("median_us", None), "have no time"),
        (with_column("params", "[1]"), "not a JSON object"),
    ],
)
def test_a_bad_file_gets_one_clear_line(file, spoil, words):
    spoil(file)
    for command in (["show", file], ["compare", file, file], ["report", file, "-o", file.with_suffix(".html")]):
        done = farm(*command, expect=2)
        assert done.stdout == ""
        assert words in done.stderr and str(file) in done.stderr and done.stderr.count("\n") == 1
    with pytest.raises(BadInput, match=words):
        read(file)


def by_pandas(file, out):
    rows = pd.read_parquet(file)
    rows[rows.provider != "b"].astype({"provider": "category"}).to_parquet(out)


def by_polars(file, out):
    pl.read_parquet(file).filter(pl.col("provider") != "b").write_parquet(out)


def by_duckdb(file, out):
    duckdb.sql(f"copy (from '{file}' where provider != 'b') to '{out}'")


def with_few_columns(file, out):
    rows = pd.read_parquet(file, columns=["benchmark", "provider", "mode", "params", "status", "median_us"])
    rows[rows.provider != "b"].to_parquet(out)


@pytest.mark.parametrize("save", [by_pandas, by_polars, by_duckdb, with_few_columns])
def test_a_file_that_was_filtered_and_saved_again_opens(file, save):
    out = file.with_name("again.parquet")
    save(file, out)
    assert read(out)["provider"].to_pylist() == ["a", "c"] * 2
    assert "4 cases: 2 ok, 2 oom" in farm("show", out).stdout
    farm("report", out, "-o", out.with_suffix(".html"))
    assert "2 failures" in out.with_suffix(".html").read_text()
    if save is not with_few_columns:
        assert "Passed: 2 added, 2 same" in farm("compare", out, file).stdout


def test_a_folder_is_one_table_whatever_columns_its_files_have(tmp_path):
    write(tmp_path / "1.parquet", [case("a", params={"k": 1})])
    write(tmp_path / "2.parquet", [case("a", params={"k": "wide", "n": 2}, card_gbps=4000.0, later="x")])
    table = read(tmp_path).select(["param_k", "param_n", "card_gbps", "later"])
    assert [tuple(row.values()) for row in table.to_pylist()] == [("1", None, None, None), ('"wide"', 2, 4000.0, "x")]
    (tmp_path / "empty").mkdir()
    assert "holds no .parquet files" in farm("show", tmp_path / "empty", expect=2).stderr


def test_the_answers_need_no_torch_and_no_server(file):
    code = """
import sys
from farm.cli.main import main
sys.modules.update(dict.fromkeys(["torch", "triton", "celery", "pynvml"]))
for command in ("show a.parquet", "report a.parquet --plots . --plot-format svg", "compare a.parquet a.parquet"):
    main(command.split(), standalone_mode=False)
"""
    env = {"FARM_HOME": str(file.parent / "home")}
    shown = subprocess.check_output([sys.executable, "-c", code], cwd=file.parent, env=env, encoding="utf-8")
    assert "Passed: 4 same" in shown
    assert not (file.parent / "home").exists()
