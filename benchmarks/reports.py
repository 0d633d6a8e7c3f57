"""Times `farm show`, `compare` and `report` as whole commands on 100,000 made-up rows,
the report in Chromium, and the report of a year of nightly files."""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import Browser, Locator, Page, sync_playwright

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from made_up import case, kernel, write

PROVIDERS = {"triton": 1.0, "torch": 1.6, "compile": 1.1, "liger": 1.2, "fla": 1.05}
GRID = ("layernorm", "softmax"), ("fwd", "fwd_bwd"), ("float16", "float32"), range(1, 51), range(1, 51)
REPEATS = 3
HERE = Path(__file__).parent.parent
NO_ADDRESS_BAR = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup"  # its CPU time would count as the page's

Steps = dict[str, tuple[Callable[[], object], Locator]]  # by name: an action, and its effect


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


def write_year(folder: Path) -> None:
    """365 files of 2,000 rows. Every 20 nights, one case in 40 gets 5% slower."""
    folder.mkdir()
    some = [row for row in rows(0) if row["param_m"] <= 5 * 128 and row["param_k"] <= 10 * 256]
    table = pq.read_table(write(folder / "000.parquet", some))
    rng, us = np.random.default_rng(0), table["median_us"].to_numpy()
    for night in range(365):
        us = us * np.where((night % 20 == 19) & (rng.random(len(us)) < 1 / 40), 1.05, 1)
        columns = {
            "median_us": pa.array(us * rng.lognormal(0, 0.005, len(us)), from_pandas=True),
            "run_id": pa.repeat(f"run{night}", len(us)),
            "git_commit": pa.repeat(rng.bytes(20).hex(), len(us)),
            "started_at": pa.repeat(datetime(2026, 1, 1, tzinfo=UTC) + timedelta(night), len(us)),
        }
        for name, values in columns.items():
            table = table.set_column(table.column_names.index(name), name, values)
        pq.write_table(table, folder / f"{night:03}.parquet", compression="zstd")


def run_farm(folder: Path, command: str, exit_code: int = 0, checkout: Path = HERE) -> tuple[float, int]:
    """Seconds, and lines printed."""
    started, env = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout.absolute())}
    done = subprocess.run([sys.executable, "-m", "farm", *command.split()], cwd=folder, env=env, capture_output=True)
    assert done.returncode == exit_code, done.stderr.decode() + done.stdout[-1000:].decode(errors="replace")
    return time.perf_counter() - started, done.stdout.count(b"\n")


def time_command(folder: Path, command: str, exit_code: int = 0) -> None:
    seconds, lines = zip(*(run_farm(folder, command, exit_code) for _ in range(REPEATS)), strict=True)
    print(f"{statistics.median(seconds):5.1f} s  farm {command}  ({lines[0]:,} lines)", flush=True)


def run_steps(page: Page, report: Path) -> Steps:
    section = page.locator("section.benchmark").first
    first_plot, last_plot = (page.locator(".view:visible .plots > *").nth(n) for n in (0, -1))

    def load() -> None:
        page.goto(report.as_uri())
        first_plot.scroll_into_view_if_needed()

    def drawn(plot: Locator) -> Locator:
        return plot.locator("xpath=descendant-or-self::*[name()='svg']")

    return {
        "load, to the first plot": (load, drawn(first_plot)),
        "sort 5,000 lines": (section.locator("th button:visible").last.click, section.locator("th[aria-sort]")),
        "filter them": (
            lambda: section.locator("input:visible").fill("float32 128"),
            section.locator("output:text-is('1–25 of 50')"),
        ),
        "show another metric": (
            section.get_by_role("tab", name="GB/s").click,
            drawn(first_plot.filter(has_text="GB/s")),
        ),
        "scroll to the last plot": (last_plot.scroll_into_view_if_needed, drawn(last_plot)),
    }


def year_steps(page: Page, report: Path) -> Steps:
    cases = page.locator("#trend-table")
    return {
        "load, to the first plot": (lambda: page.goto(report.as_uri()), page.locator("#trends svg")),
        "list a change's cases": (
            page.locator("[data-query]").first.click,
            cases.locator("output:not(:has-text('2,000'))"),
        ),
        "plot one of them": (cases.locator(".case").first.click, cases.locator("svg")),
    }


class BrowserClock:
    """The CPU seconds of all the browser's processes, which other work on the machine hardly moves."""

    def __init__(self, browser: Browser) -> None:
        self._session = browser.new_browser_cdp_session()
        self._seconds: dict[int, float] = {}  # by process, with those that have ended

    def __call__(self) -> float:
        processes = self._session.send("SystemInfo.getProcessInfo")["processInfo"]
        self._seconds |= {process["id"]: process["cpuTime"] for process in processes}
        return sum(self._seconds.values())


def commands_clock() -> float:
    """The CPU seconds of the commands that have ended."""
    return os.times().children_user + os.times().children_system


def time_report(folder: Path, source: str, steps_of: Callable[[Page, Path], Steps], checkouts: list[Path]) -> None:
    """The checkouts take turns. Each step in the browser ends when its effect is on the page."""
    figures: dict[str, dict[Path, list[float]]] = defaultdict(lambda: defaultdict(list))
    report = folder / "report.html"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[NO_ADDRESS_BAR])
        clock = BrowserClock(browser)
        for _, checkout in itertools.product(range(REPEATS), checkouts):
            used = commands_clock()
            run_farm(folder, f"report {source}", checkout=checkout)
            figures["write it, CPU s"][checkout].append(commands_clock() - used)
            figures["size, MB"][checkout].append(report.stat().st_size / 1e6)
            page = browser.new_page()
            began, first = time.perf_counter(), clock()
            for name, (step, effect) in steps_of(page, report).items():
                started, used = time.perf_counter(), clock()
                step()
                while not effect.count():  # wait_for backs off, by up to half a second
                    assert time.perf_counter() - started < 60, name
                    time.sleep(0.02)
                figures[f"{name}, CPU s"][checkout].append(clock() - used)
            figures["all in the browser, CPU s"][checkout].append(clock() - first)
            figures["all in the browser, wall s"][checkout].append(time.perf_counter() - began)
            page.close()
    print(f"farm report {source}, from {' and '.join(map(str, checkouts))}; the median of {REPEATS} runs")
    for name, by_checkout in figures.items():
        own, *others = map(statistics.median, by_checkout.values())
        print(f"{name:>32} {own:6.2f}", *(f"{other:6.2f} {own / other:5.2f}×" for other in others), flush=True)


def time_tables(folder: Path) -> None:
    for name, run, slowdown in (("new", 2, 1.0), ("slow", 3, 1.2)):
        write(folder / f"{name}.parquet", list(rows(run, slowdown)))
    print(f"The median of {REPEATS} runs")
    for output_format in ("text", "markdown", "csv", "json"):
        time_command(folder, f"show base.parquet --format {output_format}")
    time_command(folder, "show base.parquet --where m>k")
    for output_format in ("text", "markdown", "csv", "json"):
        time_command(folder, f"compare base.parquet new.parquet --format {output_format}")
    time_command(folder, "compare base.parquet slow.parquet", exit_code=1)
    time_command(folder, "compare base.parquet slow.parquet --all", exit_code=1)
    write(folder / "line.parquet", [case("triton", 5 + k / 100, params={"k": k}) for k in range(100_000)])
    time_command(folder, "show line.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["tables", "report", "year"])
    parser.add_argument("--against", type=Path, help="another checkout of farm, whose report is timed too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.only != "year":
            write(scratch / "base.parquet", list(rows(1)))
        if options.only in (None, "tables"):
            time_tables(scratch)
        if options.only in (None, "report"):
            time_report(scratch, "base.parquet", run_steps, [HERE, *filter(None, [options.against])])
        if options.only in (None, "year"):
            write_year(scratch / "year")
            time_report(scratch, "year", year_steps, [HERE])
