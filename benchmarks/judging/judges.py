"""Both judges, from cold caches. KernelBench's package, `kernelbench`, must be importable."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

sys.path.append(str(Path(__file__).resolve().parents[1]))

from caches import caches_in


@contextmanager
def cold_caches() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, caches_in(folder)):
        yield Path(folder)


def by_farm(problems: Path, candidates: Path, file: Path) -> tuple[float, list[dict[str, Any]]]:
    """The seconds of the whole command, and the candidates' rows."""
    import pyarrow.parquet as pq  # here, so that KernelBench's processes do not wait for it

    from farm.adapters.candidates import confinement

    command = [sys.executable, "-m", "farm", "judge", problems, candidates, "-o", file, "--gpus", "0"]
    with cold_caches():
        started = time.perf_counter()
        subprocess.run(command + ["--unconfined"] * bool(confinement.why_unavailable()), stdout=subprocess.DEVNULL)
        took = time.perf_counter() - started
    return took, [row for row in pq.read_table(file).to_pylist() if row["provider"] != row["baseline"]]


def by_kernelbench(
    problem: Path, candidate: Path, backend: str, builds: Path, start: str = "spawn"
) -> tuple[float, dict[str, Any]]:
    """The seconds that its process took, and its verdict. KernelBench's own script spawns one for each candidate."""
    started = time.perf_counter()
    with multiprocessing.get_context(start).Pool(1) as pool:
        verdict = pool.apply(_evaluate, (problem.read_text(), candidate.read_text(), backend, builds / candidate.stem))
    return time.perf_counter() - started, verdict


def build_as_kernelbench_does(candidates: Sequence[Path], builds: Path) -> None:
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(_build, [(one.read_text(), builds / one.stem) for one in candidates])


def _build(code: str, folder: Path) -> None:
    from kernelbench.eval import build_compile_cache

    build_compile_cache(code, build_dir=str(folder))


def _evaluate(problem: str, candidate: str, backend: str, folder: Path) -> dict[str, Any]:
    import torch
    from kernelbench.eval import eval_kernel_against_ref

    started = time.perf_counter()
    found = eval_kernel_against_ref(
        problem,
        candidate,
        num_correct_trials=5,
        num_perf_trials=100,
        measure_performance=True,
        build_dir=str(folder),
        device=torch.device("cuda:0"),
        backend=backend,
    )
    seconds = round(time.perf_counter() - started, 1)  # without starting the process
    if not (found and found.correctness):
        return {"is_right": False, "seconds": seconds, "why": str(found and found.metadata)[-300:]}
    return {"is_right": True, "seconds": seconds, "us": found.runtime * 1e3, "baseline_us": found.ref_runtime * 1e3}
