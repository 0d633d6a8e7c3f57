"""Unchanged perf_report scripts, and extensions built with torch.utils.cpp_extension."""

import os
import signal
import sys
from pathlib import Path

import pytest

from sites import until

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = """
    import ctypes, time, torch, triton
    from triton.testing import Benchmark, do_bench, perf_report

    def plot(name, dtype):
        lines = ["once", "twice", "never", "crashes", "nan", "odd"]
        return Benchmark(["m", "n"], [2, (3, 4)], "way", lines, lines, name, {"dtype": dtype}, ylabel="things")

    @perf_report([plot("halves", torch.float16), plot("", torch.float32)])
    def count(m, n, way, dtype, extra):
        if way == "crashes":
            ctypes.string_at(0)
        for _ in range({"once": 1, "twice": 2}.get(way, 0)):
            assert do_bench(lambda: time.sleep(0.001), return_mode="min") >= 1
        value = m * n * torch.tensor(dtype.itemsize) + extra
        return {"once": (value, value - 1, value + 1), "nan": float("nan"), "odd": (1, 2)}.get(way, value)

    if __name__ == "__main__":
        table = count.run(print_data=True, return_df=True, extra=0.5)
        print(table[0].head())
"""


def test_a_script_gives_a_case_for_each_point_and_line(running_site):
    site = running_site
    site.write("bench.py", SCRIPT)
    done = site.farm("run", "bench.py", "-o", "out.parquet", expect=1)
    assert "ended early" in done.stderr
    rows = site.rows("out.parquet")
    assert [row["status"] for row in rows] == ["ok", "ok", "ok", "crashed", "skipped", "error"] * 4
    points = [(row["benchmark"], row["param_m"], row["param_n"], row["param_dtype"], row["value"]) for row in rows[::6]]
    assert points == [
        *(("halves", 2, 2, "float16", 8.5), ("halves", 3, 4, "float16", 24.5)),
        *(("count", 2, 2, "float32", 16.5), ("count", 3, 4, "float32", 48.5)),
    ]
    once, twice, never = rows[:3]
    assert (once["value_low"], once["value_high"], once["value_label"], once["checked"]) == (7.5, 9.5, "things", False)
    assert once["median_us"] >= 1000
    assert [(row["value"], row["value_low"], row["median_us"]) for row in (twice, never)] == [(8.5, None, None)] * 2
    assert "48.5" in site.call("show", "out.parquet").stdout
    assert "ok: 8.5 things" in site.farm("repro", "out.parquet", once["case_id"]).stdout


def test_the_example_script_has_no_main_guard(running_site):
    run = running_site.farm("submit", EXAMPLES / "old_script.py", "--set", "size=4096,5000").stdout.strip()
    rows = running_site.collect(run)
    assert [(row["param_size"], row["provider"]) for row in rows] == [
        (n, way) for n in (4096, 5000) for way in ("fused", "apart")
    ]
    assert all(row["value"] == pytest.approx(16 * row["param_size"] / row["median_us"] / 1e3) for row in rows)
    running_site.call("report", "out.parquet", "-o", "report.html")
    assert "mul, then add" in (running_site.folder / "report.html").read_text()


def test_each_plot_sees_what_it_would_have_seen_in_the_script(running_site):
    site = running_site
    site.write("library/sizes.py", "HUNDRED = 100")
    site.write(
        "scripts/loop.py",
        """
        import argparse, os, sys, torch, triton, triton.language as tl
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../library"))
        from sizes import HUNDRED
        from triton.testing import Benchmark, perf_report

        @triton.jit
        def fill(x):
            tl.store(x, 1.0)

        fill[(1,)](torch.zeros(1))

        @perf_report(Benchmark(["n"], [1], "way", ["only"], ["only"], "loop", {}))
        def bench(n, way, tens=0):
            return args.dtype.itemsize + 10 * tens + HUNDRED * torch.is_grad_enabled()

        if __name__ == "__main__":
            args = argparse.ArgumentParser().parse_args()
            for args.dtype in (torch.half, torch.double):
                with torch.set_grad_enabled(args.dtype == torch.half):
                    bench.run(tens=3)
        """,
    )
    rows = site.collect(site.farm("submit", "scripts/loop.py").stdout.strip())
    assert [(row["benchmark"], row["value"]) for row in rows] == [("loop", 132), ("loop-2", 38)]


def test_set_gives_a_script_a_dtype_that_it_did_not_name(running_site):
    script = """
        import torch
        from triton.testing import Benchmark, perf_report

        @perf_report(Benchmark(["n"], [1], "way", ["only"], ["only"], "sizes", {"dtype": torch.float32}))
        def bench(n, way, dtype):
            return dtype.itemsize
    """
    running_site.write("sizes.py", script)
    rows = running_site.collect(running_site.farm("submit", "sizes.py", "--set", "dtype=bf16,double").stdout.strip())
    assert [(row["param_dtype"], row["value"]) for row in rows] == [("bfloat16", 2), ("float64", 8)]


def test_a_main_guard_that_needs_arguments_is_left_out(site):
    guard = "import argparse; parser = argparse.ArgumentParser(); parser.add_argument('x'); parser.parse_args()"
    text = (EXAMPLES / "old_script.py").read_text()
    site.write("bench.py", text.replace("multiply_add.run(", f"if __name__ == '__main__': {guard}; multiply_add.run("))
    done = site.farm("submit", "bench.py", "--dry-run")
    assert done.stdout.startswith("12 cases")
    assert "without what is under its main guard" in done.stderr


def test_files_that_a_pattern_names_travel_with_the_script(site):
    for size in (3, 5):
        site.write(f"shapes/{size}.txt", str(size))
    text = """
        import glob, triton.testing as testing
        sizes = [int(open(name).read()) for name in sorted(glob.glob("shapes/*.txt"))]
        plot = testing.perf_report(testing.Benchmark(["n"], sizes, "way", ["a"], ["a"], "p", {}))(lambda n, way: n)
        plot.run()
    """
    site.write("bench.py", text)
    assert [line.split()[-1] for line in site.farm("run", "bench.py", "--dry-run").stdout.splitlines()[1:]] == [
        "n=3",
        "n=5",
    ]


def test_a_file_with_no_plot_is_refused(site):
    assert "name that in a TOML matrix" in site.farm("submit", EXAMPLES / "softmax.py", expect=2).stderr


def test_an_extension_builds_once_and_a_killed_build_hangs_nobody(site):
    site.write("seven.cpp", 'extern "C" int seven() { return 7; }')
    site.write(
        "built.py",
        """
        import ctypes, functools, farm, torch

        @functools.cache
        def library():
            from torch.utils.cpp_extension import load
            return ctypes.CDLL(load("seven", ["seven.cpp"], is_python_module=False))

        built = farm.benchmark(lambda n: farm.Inputs(torch.ones(n)))
        built.reference("torch")(lambda x: 7 * x)
        built.provider("c")(lambda x: library().seven() * x)
        """,
    )
    compiler = site.write(
        "c++",
        f"""\
        #!/bin/sh
        case "$*" in *" -c "*)
            echo compiling $$ >> {site.folder}/compiler.log
            while [ -e {site.folder}/hold ]; do sleep 0.1; done
        esac
        exec c++ "$@"
        """,
    )
    compiler.chmod(0o755)
    hold, log = site.write("hold", ""), site.folder / "compiler.log"
    site.env |= {"CXX": str(compiler), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{site.env['PATH']}"}
    site.call("workers", "start", "--cpus", "1")
    run = site.submit('[[bench]]\nbenchmark = "built.py:built"\naxes.n = [1, 2, 3, 4]')
    until(log.exists)
    os.kill(site.workers()[0]["pid"], signal.SIGKILL)
    until(lambda: log.read_text().count("compiling") == 2)
    # Left alive, the first compiler would write the second's object file.
    assert int(log.read_text().split()[1]) not in [process.pid for process in site.processes()]
    site.call("workers", "start", "--cpus", "1")
    until(lambda: [worker["state"] for worker in site.workers()] == ["busy"] * 2)
    hold.unlink()
    rows = site.collect(run)
    assert {row["status"] for row in rows} == {"ok"}
    assert len({row["worker"] for row in rows}) == 2
    assert log.read_text().count("compiling") == 2
    flavoured = "variant = [{ name = 'other', env = { FLAGS = '-O3' } }]\n"
    site.collect(site.submit(flavoured + '[[bench]]\nbenchmark = "built.py:built"\naxes.n = 1'))
    assert log.read_text().count("compiling") == 3


@pytest.mark.parametrize("device", ["--cpus=1", pytest.param("--gpus=0", marks=pytest.mark.gpu)])
def test_the_cuda_example(site, device):
    site.farm("run", EXAMPLES / "cuda_extension" / "scale.toml", device, "--set", "count=1000", "-o", "out.parquet")
    statuses = [row["status"] for row in site.rows("out.parquet")]
    assert statuses == ["ok"] + ["skipped" if "cpus" in device else "ok"] * 4
