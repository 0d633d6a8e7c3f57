"""The private names of `torch.utils.benchmark.Timer` that timing a script needs."""

from typing import Any


def task_of(timer: Any) -> Any:
    """Its statement, labels and number of threads."""
    return timer._task_spec


def seconds_for(timer: Any, runs: int) -> float:
    """Of so many runs of the statement in a row, until the GPU has finished them. Its setup runs first, untimed."""
    return timer._timeit(runs)
