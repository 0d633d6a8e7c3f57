"""Watches a run's progress, through outages of the server, and notices when no worker can take what is left."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from farm import routing
from farm.errors import Unavailable, require
from farm.ledger import roster, runs, summaries
from farm.ledger.connection import Ledger, Unreachable
from farm.ledger.summaries import Progress, Summary
from farm.records import RunRecord

Value = TypeVar("Value")

WORKER_TIMEOUT_S = 20.0
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.005, 0.1
_LONGEST_LOOK_S = 1.0  # between looks at the workers, which take the server longer
_OUTAGE_S = 120


class Obstacles:
    """Why no worker takes what waits. It reads the workers once, however many runs it is asked about."""

    def __init__(self, ledger: Ledger) -> None:
        self._disk_problem = ledger.disk_problem()
        workers = [] if self._disk_problem else roster.live_workers(ledger)
        self._in_hand = {worker.run for worker in workers if worker.state == "busy"}
        self._why_unserved = functools.cache(lambda target: roster.why_unserved(target, workers))

    def of(self, run: Summary) -> tuple[list[str], bool]:
        """Why some of the run's cases cannot be taken, and whether that goes for all that is left."""
        if not run.progress.pending:
            return [], False
        if self._disk_problem:
            return [self._disk_problem], True
        working = run.id in self._in_hand
        # With no target, what is left is leased: if not by a busy worker, then by one that is dead or blocked.
        reasons = [self._why_unserved(target) for target in run.targets or (() if working else (routing.ANY,))]
        return list(dict.fromkeys(filter(None, reasons))), all(reasons) and not working


@dataclass
class Poller:
    ledger: Ledger
    run: RunRecord
    worker_timeout: float
    notify: Callable[[str], None]
    when_stuck: Callable[[], bool] = lambda: False  # may start workers, and says whether it did

    def __post_init__(self) -> None:
        require("worker_timeout", self.worker_timeout, int | float, "a number of seconds")

    def polls(self) -> Iterator[Progress]:
        """Without end. It raises Unavailable once no worker could take the cases for `worker_timeout` seconds."""
        said: list[str] = []
        stuck_since, batches = None, 0
        while True:
            progress = self.persistently(lambda: runs.read_progress(self.ledger, self.run))
            if progress.batches != batches:
                batches, began, looked = progress.batches, *[time.monotonic()] * 2
            yield progress
            now = time.monotonic()
            if progress.pending and now - looked >= min(max((now - began) / 20, _LONGEST_PAUSE_S), _LONGEST_LOOK_S):
                looked, (reasons, is_stuck) = now, self.persistently(self._obstacles)
                if is_stuck and self.persistently(self.when_stuck):
                    reasons, is_stuck = [], False
                stuck_since = (stuck_since or time.monotonic()) if is_stuck else None
                if stuck_since and time.monotonic() - stuck_since >= self.worker_timeout:
                    kept = f"`farm collect FILE --run {self.run.id}` waits again, or with --no-wait writes it."
                    raise Unavailable("\n".join([*reasons, f"The run is kept: {kept}"]))
                for reason in (one for one in reasons if one not in said):
                    self.notify(reason)
                said = reasons
            # A short run's end is seen at once, and a long one takes little from the workers' cores.
            time.sleep(min(max((now - began) / 20, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S))

    def _obstacles(self) -> tuple[list[str], bool]:
        return Obstacles(self.ledger).of(summaries.read_one(self.ledger, self.run.id))

    def resumed(self, read: Callable[[], Iterator[Value]]) -> Iterator[Value]:
        """For a reader that goes on from where it stopped, when it is called again after an outage."""
        while True:
            try:
                return (yield from read())
            except Unreachable:
                self.persistently(lambda: runs.read_progress(self.ledger, self.run))

    def persistently(self, call: Callable[[], Value]) -> Value:
        deadline = None
        while True:
            try:
                return call()
            except Unreachable as error:
                if deadline is None:
                    deadline = time.monotonic() + _OUTAGE_S
                    self.notify(f"{error} Trying again.")
                elif time.monotonic() > deadline:
                    raise
            time.sleep(_LONGEST_PAUSE_S)
