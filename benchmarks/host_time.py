"""Microseconds for each call in a plain eager loop, at sizes where the host is the limit: ours, and torch's.

    python benchmarks/host_time.py [OTHER_CHECKOUT/kernels]

With a folder, its kernels are timed too, as "before". It needs a GPU.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import torch

ROUNDS, CALLS = 21, 100

Call = Callable[[], object]


def small_calls_of(kernels: Path) -> ModuleType:
    """Checkouts share one process. In two, each would sleep through the other's turn, and wake up cold."""
    for name in [one for one in sys.modules if one.partition(".")[0] in ("farm_kernels", "small_calls")]:
        del sys.modules[name]
    sys.path.insert(0, str(kernels))
    return importlib.import_module("small_calls")


def compile_share(kernels: Path, share: int, shares: int) -> None:
    small = small_calls_of(kernels)
    for case in small.CASES[share::shares]:
        small.calls_of(*case)[0]()


def ready_calls(kernels: Path) -> dict[str, list[Call]]:
    """By title. Each is called once, while whatever it imports comes from its own checkout."""
    small, calls = small_calls_of(kernels), {}
    for mode, make, *sizes in small.CASES:
        calls[f"{' '.join([make.__name__, *map(str, sizes)]):44}{mode:8}"] = own = small.calls_of(mode, make, *sizes)
        own[0]()
    return calls


def loop_us(call: Call) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(CALLS):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / CALLS * 1e6


def medians_us(calls: list[Call | None]) -> list[float | None]:
    """The calls take turns, so that a change in the host's speed reaches them alike."""
    rounds = [[call and loop_us(call) for call in calls] for _ in range(1 + ROUNDS)]
    return [times[0] and statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def compare(folders: list[Path]) -> None:
    """This checkout's is the last."""
    shares = max(1, min(16, len(os.sched_getaffinity(0))) // len(folders))
    jobs = [(one, share, shares) for one in folders for share in range(shares)]
    with multiprocessing.get_context("fork").Pool(len(jobs), maxtasksperchild=1) as compilers:
        compilers.starmap(compile_share, jobs, chunksize=1)
    *before, ours = map(ready_calls, folders)
    headings = ["ours", "torch", "ratio", *["before", "ratio"] * len(before)]
    print(f"{'µs for each call':52}" + "".join(f"{one:>8}" for one in headings))
    for title, (call, *torchs) in ours.items():
        own, *others = medians_us([call, torchs[0] if torchs else None, *(one[title][0] for one in before)])
        cells = "".join(" " * 16 if other is None else f"{other:8.1f}{own / other:8.2f}" for other in others)
        print(f"{title}{own:8.1f}{cells}".rstrip())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("before", nargs="?", type=Path, help="another checkout's kernels folder")
    options = parser.parse_args()
    if options.before and not (options.before / "farm_kernels").is_dir():
        parser.error(f"{options.before} has no farm_kernels")
    compare([*filter(None, [options.before]), Path(__file__).resolve().parents[1] / "kernels"])
