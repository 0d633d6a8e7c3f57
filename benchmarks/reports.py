"""Times `farm show`, `compare` and `report` as whole commands on 100,000 made-up rows, and the report in Chromium."""

import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from made_up import case, kernel, write

PROVIDERS = {"triton": 1.0, "torch": 1.6, "compile": 1.1, "liger": 1.2, "fla": 1.05}
GRID = ("layernorm", "softmax"), ("fwd", "fwd_bwd"), ("float16", "float32"), range(1, 51), range(1, 51)
REPEATS = 3


def rows(run: int, slowdown: float = 1.0) -> Iterator[dict[str, Any]]:
    """Each has 10 to 100 samples and two kernels, and drifts a little from run to run. One in 200 fails."""
    code, rng = np.random.default_rng(0), np.random.default_rng(run)
    for benchmark, mode, dtype, m, k in itertools.product(*GRID):
        size = m * k * 2**17 * (2 if dtype == "float32" else 1) * (3 if mode == "fwd_bwd" else 1)
        times = {name: (2 + size / 4e6) * factor * code.lognormal(0, 0.05) for name, factor in PROVIDERS.items()}
        shared = {"benchmark": benchmark, "mode": mode, "params": {"dtype": dtype, "m": m * 128, "k": k * 256}}
        for name, us in times.items():
            if code.random() < 0.005:
                yield case(name, "error", detail="RuntimeError: out of resources\nTraceback: ...", **shared)
                continue
            yield case(
                name,
                us * slowdown * rng.lognormal(0, 0.005),
                samples=int(rng.integers(1, 11)) * 10,
                rng=rng,
                run_id=f"run{run}",
                gbps=size / us / 1e3,
                tflops=2 * size / us / 1e6,
                speedup=times["torch"] / us,
                baseline="torch",
                rel_error=rng.random() / 1e3,
                peak_memory_bytes=size // 2,
                kernels=[kernel(f"{name}_{benchmark}"), kernel(f"{name}_reduce")],
                **shared,
            )


def time_command(folder: Path, command: str, exit_code: int = 0) -> None:
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "farm", *command.split()], cwd=folder, capture_output=True)
        seconds.append(time.perf_counter() - started)
        assert done.returncode == exit_code, done.stderr.decode() + done.stdout[-1000:].decode(errors="replace")
    lines = done.stdout.count(b"\n")
    print(f"{statistics.median(seconds):5.1f} s  farm {command}  ({lines:,} lines)", flush=True)


def time_browser(report: Path) -> None:
    """Each step ends when its effect is on the page."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        section = page.locator("section.benchmark").first
        view = section.locator(".view:visible")
        steps = {
            f"load the report ({report.stat().st_size / 1e6:.0f} MB)": (lambda: page.goto(report.as_uri()), "svg"),
            "sort a table of 5,000 lines": (lambda: view.locator("th button").last.click(), "th[aria-sort]"),
            "filter it": (lambda: view.locator("input").fill("float32 128"), "output:text-is('1–25 of 50')"),
            "show another metric": (lambda: section.get_by_role("tab", name="GB/s").click(), "text:has-text('GB/s')"),
        }
        for name, (step, effect) in steps.items():
            started = time.perf_counter()
            step()
            view.locator(effect).first.wait_for()
            print(f"{time.perf_counter() - started:5.1f} s  Chromium: {name}")


def main(folder: Path) -> None:
    for name, run, slowdown in (("base", 1, 1.0), ("new", 2, 1.0), ("slow", 3, 1.2)):
        made = list(rows(run, slowdown))
        write(folder / f"{name}.parquet", made)
    print(f"{len(made):,} rows in each file; the median of {REPEATS} runs")
    del made
    for output_format in ("text", "markdown", "csv", "json"):
        time_command(folder, f"show base.parquet --format {output_format}")
    time_command(folder, "show base.parquet --where m>k")
    for output_format in ("text", "markdown", "csv", "json"):
        time_command(folder, f"compare base.parquet new.parquet --format {output_format}")
    time_command(folder, "compare base.parquet slow.parquet", exit_code=1)
    time_command(folder, "compare base.parquet slow.parquet --all", exit_code=1)
    write(folder / "line.parquet", [case("triton", 5 + k / 100, params={"k": k}) for k in range(100_000)])
    time_command(folder, "show line.parquet")
    time_command(folder, "report base.parquet")
    time_browser(folder / "report.html")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
