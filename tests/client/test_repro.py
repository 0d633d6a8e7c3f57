"""`farm repro`, on rows of a real run."""

import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from sites import FARM, by_provider

DRAWS = """
    import ctypes, os, farm, torch

    @farm.benchmark
    def draws(n: int, dtype: torch.dtype = torch.float32):
        x = torch.randn(n, dtype=dtype, requires_grad=True)
        with open(os.environ["TEST_FOLDER"] + "/drawn", "a") as log:
            print(x.tolist(), file=log)
        return farm.Inputs(x)

    draws.reference("torch")(lambda x: 2 * x)
    draws.provider("wrong")(lambda x: 3 * x)
    draws.provider("segfault")(lambda x: ctypes.string_at(0))

    @draws.provider("raises")
    def raises(x):
        secret = 6 * 7
        return 1 / 0
"""


@pytest.fixture(scope="module")
def ran(running_site):
    running_site.write("kernels/draws.py", DRAWS)
    running_site.write(
        "matrix.toml",
        """
        measure.seed = 7
        bench = { benchmark = "kernels/draws.py:draws", modes = "fwd_bwd", axes = { n = 3, dtype = "fp64" } }
        """,
    )
    table = running_site.farm("run", "matrix.toml", "-o", "out.parquet", expect=1).stdout
    return {name: row["case_id"] for name, row in by_provider(running_site.rows("out.parquet")).items()}, table


@pytest.mark.parametrize(
    ("provider", "exit_code", "words"),
    [
        ("torch", 0, "ok: relative error 0; "),
        ("wrong", 1, "wrong: output has a relative error of 0.5"),
        ("segfault", 1, "crashed: the process was ended by signal 11"),
    ],
)
def test_a_case_ends_as_it_did_on_the_same_inputs(running_site, ran, provider, exit_code, words):
    ids, table = ran
    assert (f"farm repro out.parquet {ids[provider]}" in table) == bool(exit_code)
    child = running_site.spawn("repro", "out.parquet", ids[provider][:8])
    assert words in "".join(child.communicate())
    assert child.returncode == exit_code
    assert len(set((running_site.folder / "drawn").read_text().splitlines())) == 2  # the check draws twice


def test_the_debugger_stops_in_the_provider_and_where_it_raises(running_site, ran):
    command = [*FARM, "repro", "out.parquet", ran[0]["raises"], "--pdb"]
    typed = "p ('shape', len(x))\ncontinue\np ('secret', secret)\nquit\n"
    done = subprocess.run(
        command, cwd=running_site.folder, env=running_site.env, input=typed, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("('shape', 3)", "ZeroDivisionError", "('secret', 42)"))


def test_it_runs_under_another_program_and_finds_a_moved_file_that_was_mended(running_site, ran):
    moved = running_site.folder / "checkout"
    running_site.write("checkout/kernels/draws.py", DRAWS.replace("3 * x", "x + x"))
    table = pq.read_table(running_site.folder / "out.parquet")
    elsewhere = [["/another/host/kernels/mended.py:draws"] * len(table)]
    pq.write_table(table.set_column(table.column_names.index("source"), "source", elsewhere), moved / "ci.parquet")
    shutil.move(moved / "kernels/draws.py", moved / "kernels/mended.py")
    wrapper = running_site.write(
        "wrap.py", "import os, sys; print('wrapped', flush=True); os.execv(sys.argv[1], sys.argv[1:])"
    )
    done = running_site.farm("repro", "checkout/ci.parquet", ran[0]["wrong"], "--under", f"{sys.executable} {wrapper}")
    assert done.stdout.splitlines()[::2] == ["wrapped", "ok: relative error 0"]
    assert "has changed since" in done.stderr


def test_bad_input_is_named(running_site, ran):
    case = ran[0]["torch"]
    pq.write_table(
        pq.read_table(running_site.folder / "out.parquet").drop(["source"]), running_site.folder / "old.parquet"
    )
    for arguments, words in [
        (["out.parquet", case[:-1] + "x"], f"Did you mean {case!r}"),
        (["out.parquet", case, "--under", "no-such-profiler"], "no program 'no-such-profiler'"),
        (["out.parquet", case, "--benchmark", "gone.py:draws"], "unknown file 'gone.py'"),
        (["old.parquet", case], "add --benchmark FILE.py:draws"),
    ]:
        assert words in running_site.farm("repro", *arguments, expect=2).stderr
