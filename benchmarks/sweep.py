"""`farm run` against a plain loop over `do_bench`, each as a whole command: how soon, and how repeatably.

python benchmarks/sweep.py warm|cold FOLDER
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from caches import caches_in
from ratios import Row, measured

SWEEPS = Path(__file__).with_name("sweeps")
SHORTEST_US = 10  # that repeatability is asked of


def by_farm(kind: str, file: Path) -> tuple[float, list[Row]]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "farm", "run", SWEEPS / f"{kind}.toml", "-o", file, "--gpus", "0"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started, measured(kind, file)


def by_loop(rows: list[Row], file: Path) -> tuple[float, dict[str, dict[str, float]]]:
    cases = [{key: row[key] for key in ("case_id", "benchmark", "params", "provider", "mode")} for row in rows]
    with tempfile.NamedTemporaryFile("w") as listed:
        json.dump(cases, listed)
        listed.flush()
        started = time.perf_counter()
        subprocess.run([sys.executable, SWEEPS / "plain_loop.py", listed.name, file], check=True)
    return time.perf_counter() - started, json.loads(file.read_text())


def agreement(pairs: list[tuple[float, float]]) -> str:
    gaps = sorted(abs(first / second - 1) for first, second in pairs)
    within = [f"{statistics.fmean(gap <= limit for gap in gaps):.1%} within {limit:.0%}" for limit in (0.02, 0.01)]
    return f"of {len(gaps)} cases, {', '.join(within)}; 95% within {gaps[int(0.95 * len(gaps))]:.2%}"


def medians(first: list[Row], second: list[Row]) -> list[tuple[float, float]]:
    pairs = [(one["median_us"], other["median_us"]) for one, other in zip(first, second, strict=True)]
    return [pair for pair in pairs if pair[0] > SHORTEST_US]


def warm(folder: Path) -> None:
    measured(str(SWEEPS / "warm.toml"), folder / "filling.parquet", "--gpus", "0")  # Triton's cache, for both
    (first_s, first), (second_s, second) = (by_farm("warm", folder / f"warm-{run}.parquet") for run in (1, 2))
    loop_s, looped = by_loop(first, folder / "loop-1.json")
    in_range = sum(5 <= row["median_us"] <= 1000 for row in first)
    print(f"{len(first)} cases, {in_range} of them from 5 µs to 1 ms")
    print(f"farm {first_s:.1f} and {second_s:.1f} s, the loop {loop_s:.1f} s: {loop_s / max(first_s, second_s):.1f}×")
    print(f"{statistics.fmean(bool(row['warnings']) for row in first):.1%} of the rows warn")
    print("farm:", agreement(medians(first, second)))
    # The loop is slow, so it is repeated on every seventh case.
    some = [row for row in first[::7] if row["median_us"] > SHORTEST_US]
    _, again = by_loop(some, folder / "loop-2.json")
    print("farm, on every seventh case:", agreement(medians(first[::7], second[::7])))
    for kind in ("mean", "median"):
        print(
            f"do_bench's {kind}, on the same:", agreement([(looped[case][kind], again[case][kind]) for case in again])
        )


def cold(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as caches:
        os.environ |= caches_in(f"{caches}/farm")
        cold_s, first = by_farm("cold", folder / "cold.parquet")
        _, second = by_farm("cold", folder / "cold-again.parquet")
        os.environ |= caches_in(f"{caches}/loop")
        loop_s, _ = by_loop(first, folder / "loop-cold.json")
        compiled = [len(list(Path(caches, name).rglob("*.cubin"))) for name in ("farm", "loop")]
    print(
        f"{len(first)} cases on {len(os.sched_getaffinity(0))} cores; kernels compiled by farm and the loop: {compiled}"
    )
    print(f"farm {cold_s:.1f} s, the loop {loop_s:.1f} s: {loop_s / cold_s:.1f}×")
    print("farm while compiling, against a run with nothing to compile:", agreement(medians(first, second)))


kind, folder = sys.argv[1], Path(sys.argv[2])
folder.mkdir(parents=True, exist_ok=True)
{"warm": warm, "cold": cold}[kind](folder)
