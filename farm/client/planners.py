"""Planning that leaves room for the rest of a run's start, while it waits for the benchmarks to be imported."""

import importlib
from collections.abc import Callable

from farm.matrix.plan import Plan

Planner = Callable[[Callable[[], None]], Plan]  # it calls its argument once, while it has to wait

_NEEDED_LATER = ("farm.ledger.tasks", "kombu.transport.redis", "farm.results.parquet", "farm.render.progress")


def import_ahead() -> None:
    for name in _NEEDED_LATER:
        importlib.import_module(name)
