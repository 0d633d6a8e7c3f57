"""The time and the memory of `farm history` on 365 files of 2,000 real rows, with their samples and kernels.

python benchmarks/history/year.py RUN.parquet RUN.parquet…
"""

import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

CASES, NIGHTS, REPEATS, SEED = 2000, 365, 3, 1000
YEARS = (
    "20 steps of 50 cases, and a creep of 100",
    "every case steps twice, one in four creeps too, and each night lacks 1% of the cases",
)


def write_year(folder: Path, is_busy: bool) -> None:
    """In a process of its own, since a child's peak of memory starts from its parent's."""
    import numpy as np
    import pyarrow.parquet as pq
    from nights import Noise

    noise, rng, nights = Noise(sys.argv[1:]), np.random.default_rng(SEED), np.arange(NIGHTS)[:, None]
    cases = rng.integers(len(noise.levels), size=CASES)
    logs = noise.pooled(cases, NIGHTS, rng)
    for _ in range(2 if is_busy else 20):
        moved = rng.permutation(CASES) < (CASES if is_busy else 50)
        logs += rng.choice([-0.1, 0.05, 0.2]) * moved * (nights >= rng.integers(5, NIGHTS - 5))
    logs += 0.1 * (rng.permutation(CASES) < (CASES // 4 if is_busy else 100)) * nights / NIGHTS
    for file in noise.nights(cases, logs):
        table = file.table.filter(rng.random(CASES) > 0.01) if is_busy else file.table
        pq.write_table(table, folder / file.path, compression="zstd")


def run_history(folder: Path, options: list[str]) -> tuple[float, float, float, str]:
    """Seconds, CPU seconds, MB at the peak, and the last line."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "farm", "history", folder, *options], capture_output=True, text=True)
    assert done.returncode in (0, 1) and not done.stderr, done.stderr
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    lines = done.stdout.splitlines()
    outcome = f"{len(lines) - 2:,} records" if options else lines[-1]
    return time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1e3, outcome


def in_new_process(function: Callable[..., object], *arguments: object) -> object:
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    for is_busy, title in enumerate(YEARS):
        folder = Path(tempfile.mkdtemp(prefix="farm-"))
        try:
            in_new_process(write_year, folder, is_busy)
            print(f"{title} ({sum(file.stat().st_size for file in folder.iterdir()) / 1e6:.0f} MB of files)")
            for options in ([], ["--format", "json"]):
                *figures, outcomes = zip(
                    *(in_new_process(run_history, folder, options) for _ in range(REPEATS)), strict=True
                )
                seconds, cpu, peak = map(statistics.median, figures)
                print(f"  {seconds:.1f} s, {cpu:.1f} CPU s, {peak:.0f} MB: {outcomes[0]}", flush=True)
        finally:
            shutil.rmtree(folder)
