"""The commands of an ordinary day."""

import json
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from sites import naps

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_help_and_import_load_nothing_heavy():
    code = "import sys, farm.cli.main as m; m.main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "farm.api" in loaded
    assert not loaded & {"torch", "triton", "celery", "pyarrow", "redis", "numpy", "rich"}


def test_a_worker_starts_torchs_import_before_its_own_slow_ones():
    code = "import sys, farm_workers.service.supervisor, farm_workers.service.worker; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "farm_workers.processes.pool" in loaded
    assert not loaded & {"torch", "celery", "pyarrow", "redis", "numpy"}


def test_the_errors_that_read_raises_come_with_the_import():
    assert subprocess.run([sys.executable, "-c", "import farm; farm.errors.BadInput"]).returncode == 0


def test_a_misleading_name_or_a_matrix_in_place_of_a_benchmark_is_pointed_out(site):
    assert "will be a Parquet file" in site.farm("run", "missing.toml", "-o", "out.csv", expect=2).stderr
    assert "sparse is a matrix" in site.farm("list", "sparse", expect=2).stderr


def test_run_does_everything_and_leaves_nothing_running(site):
    done = site.farm("run", EXAMPLES / "softmax.toml", "--set", "cols=64", "--set", "rows=4", "--cpus", "1")
    assert "6 cases: 4 ok, 2 untimed" in done.stdout
    assert max(map(len, done.stdout.splitlines()[:5])) <= 80
    assert site.processes() == []
    (file,) = site.folder.glob("softmax-*.parquet")
    site.farm("collect", "again.parquet")
    assert site.rows("again.parquet") == site.rows(file.name)
    assert "6 cases: 4 ok, 2 untimed" in site.farm("show", file).stdout
    site.farm("report", file)
    assert "softmax fwd" in (site.folder / "report.html").read_text()
    assert site.processes() == []


def test_submit_before_any_worker(site):
    site.copy("naps.py")
    run = site.submit(naps(3))
    refused = site.farm("collect", "out.parquet", "--worker-timeout", "0", expect=3)
    assert "No worker is running. Start one with `farm workers start`" in refused.stderr
    assert [row["status"] for row in site.collect(run, "--no-wait")] == ["pending"] * 3
    assert site.status(run)["state"] == "queued"
    site.farm("workers", "start", "--cpus", "1")
    assert [(row["param_case"], row["status"]) for row in site.collect(run)] == [(1, "ok"), (2, "ok"), (3, "ok")]
    assert "3 ok" in site.farm("status").stdout
    assert "ready on the CPU" in site.farm("workers", "logs", "cpu0").stdout
    (worker,) = site.workers()
    assert (worker["device"], worker["state"]) == ("cpu", "idle")
    for path in [site.home, *site.home.iterdir(), *(site.home / "server").iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    site.farm("workers", "check")
    site.farm("workers", "stop")
    site.farm("workers", "check", expect=3)
    assert site.workers() == []
    site.farm("server", "stop")
    assert site.processes() == []


def test_bad_input_exits_2_and_queues_nothing(site):
    site.write("m.toml", '[[bench]]\nbenchmark = "layernorm"\nmode = "fwd"')
    for arguments, words in [
        (["submit", "m.toml"], "m.toml:3: bench[1].mode: unknown key 'mode'. Did you mean 'modes'?"),
        (["run", "layernrom"], "Did you mean 'layernorm'"),
        (["run", "layernorm", "-o", "no/such/folder.parquet"], "cannot write"),
        (["collect", "m.toml"], "would be overwritten"),
        (["collect", "x" * 300], "File name too long"),
        (["server", "start", "--bind", "6379"], "HOST:PORT"),
    ]:
        refused = site.farm(*arguments, expect=2)
        assert (refused.stdout, words in refused.stderr) == ("", True), refused.stderr
    assert json.loads(site.farm("status", "--json").stdout) == []


def test_dry_run_and_list_need_no_server(site):
    lines = site.farm("submit", "layernorm", "--dry-run").stdout.splitlines()
    assert lines[:2] == ["180 cases", "  layernorm triton fwd dtype=float16 b=8 m=256 k=512"]
    listed = site.farm("list", "layernorm").stdout
    assert "b: int, m: int, k: int, dtype: dtype = float16" in listed
    assert "triton, torch (reference), compile, compile_autotune, liger, fla" in listed
    assert not site.home.exists()


def test_the_file_opens_in_pandas_polars_and_duckdb(running_site):
    running_site.write(
        "odd.py",
        """
        import farm, torch
        odd = farm.benchmark(lambda **params: farm.Inputs(torch.ones(2)))
        odd.provider("[bold]\\x1b[2J")(lambda x: x)
        """,
    )
    matrix = '[[bench]]\nbenchmark = "odd.py:odd"\naxes = { K = 1, k = [0, 0.5], on = true, mixed = [1, "a"] }\n'
    run = running_site.submit(matrix)
    shown = running_site.farm("collect", "out.parquet").stdout
    assert "[bold] [2J" in shown
    path = running_site.folder / "out.parquet"
    query = f"select param_K_2, param_k, param_on, param_mixed, run_id from '{path}' where median_us > 0"
    assert duckdb.sql(query).fetchall() == [(1, k, True, mixed, run) for k in (0, 0.5) for mixed in ("1", '"a"')]
    assert pd.read_parquet(path)["case_id"].nunique() == 4
    assert pl.read_parquet(path)["samples_us"].list.len().min() >= 3
    metadata = pq.read_schema(path).metadata
    assert (metadata[b"farm.format"], metadata[b"farm.matrix"].decode()) == (b"1", matrix)


def test_submit_wait_prints_only_the_id_and_exits_1_on_a_failure(running_site):
    running_site.copy("naps.py")
    running_site.write("fail-2", "")
    running_site.write("m.toml", naps(2))
    done = running_site.farm("submit", "m.toml", "--wait", expect=1)
    assert running_site.status(done.stdout.strip())["counts"] == {"ok": 1, "error": 1}
    assert "RuntimeError: told to fail" in done.stderr
    assert "farm repro" not in done.stderr
    closing = running_site.farm("collect", "out.parquet").stdout
    assert f"farm repro out.parquet {running_site.rows('out.parquet')[1]['case_id']}\n" in closing


def test_collect_takes_this_users_latest_run(running_site):
    running_site.copy("naps.py")
    mine = running_site.submit(naps(1))
    running_site.submit(naps(1), env={"FARM_USER": "someone else"})
    assert re.search(
        rf"Run {mine} \(matrix\), submitted \d+ \w+ ago", running_site.farm("collect", "out.parquet").stderr
    )
    assert running_site.rows("out.parquet")[0]["run_id"] == mine
    waiting = running_site.submit(naps(1, extra='gpus = "H100"'))
    assert "holds the finished run" in running_site.farm("collect", "out.parquet", "--no-wait", expect=2).stderr
    assert running_site.rows("out.parquet")[0]["run_id"] == mine
    running_site.call("cancel", waiting)
    for flags in ([], ["--no-wait"]):
        refused = running_site.call("collect", running_site.folder / "out.parquet", *flags, expect=2)
        assert "has cancelled cases" in refused.stderr
    assert running_site.rows("out.parquet")[0]["run_id"] == mine
    assert running_site.collect(waiting, "--no-wait", "--force")[0]["status"] == "cancelled"
    assert mine in running_site.farm("status", mine[:-1] + "z", expect=2).stderr


def test_a_long_home_still_gets_a_socket(site):
    site.home = site.home / ("deep" * 30)
    site.env["FARM_HOME"] = str(site.home)
    site.farm("server", "start")
    assert site.workers() == []
    assert "Stopped" in site.farm("server", "stop").stderr


@pytest.mark.skipif(bool(shutil.which("redis-server", path="/usr/bin:/bin")), reason="needs a host with no Redis")
def test_with_no_redis_and_no_installer_it_says_how_to_get_one(site):
    bare = {"PATH": "/usr/bin:/bin", "MAMBA_EXE": "", "CONDA_EXE": ""}
    assert "apt-get install redis-server" in site.farm("server", "start", env=bare, expect=3).stderr


def test_the_small_matrix_checks_every_family(site):
    site.farm("run", Path(__file__).parents[2] / "examples" / "families.toml", "--cpus", "1", "-o", "out.parquet")
    rows = site.rows("out.parquet")
    assert {(row["status"], row["checked"]) for row in rows} == {("ok", True), ("untimed", True)}
    interpreted = {row["source"].split(".")[1] for row in rows if row["status"] == "untimed"}
    assert interpreted == {"layernorm", "linear_attention", "swiglu", "sparse", "einsum"}
