"""Watches a run's progress, through outages of the server, and notices when no worker can take what is left."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from farm.errors import Unavailable, require
from farm.ledger import roster, runs
from farm.ledger.connection import Ledger, Unreachable
from farm.ledger.runs import Progress
from farm.records import RunRecord

Value = TypeVar("Value")

WORKER_TIMEOUT_S = 20.0
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.005, 0.1
_OUTAGE_S = 120


def obstacles(ledger: Ledger, run: RunRecord) -> tuple[list[str], bool]:
    """Why some of the run's cases cannot be taken, and whether that goes for all that is left."""
    if problem := ledger.disk_problem():
        return [problem], True
    workers = roster.live_workers(ledger)
    reasons = [roster.why_unserved(target, workers) for target in runs.waiting_targets(ledger, run)]
    working = any(worker.run == run.id and worker.state == "busy" for worker in workers)
    if not reasons and not working:  # what is left is leased, by workers that are dead or blocked
        reasons = [roster.why_unserved("any", workers)]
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
            if progress.pending and now - looked >= _LONGEST_PAUSE_S:
                looked, (reasons, is_stuck) = now, self.persistently(lambda: obstacles(self.ledger, self.run))
                stuck_since = (stuck_since or time.monotonic()) if is_stuck and not self.when_stuck() else None
                if stuck_since and time.monotonic() - stuck_since >= self.worker_timeout:
                    kept = f"`farm collect FILE --run {self.run.id}` waits again, or with --no-wait writes it."
                    raise Unavailable("\n".join([*reasons, f"The run is kept: {kept}"]))
                for reason in (one for one in reasons if one not in said):
                    self.notify(reason)
                said = reasons
            # A short run's end is seen at once, and a long one takes little from the workers' cores.
            time.sleep(min(max((now - began) / 20, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S))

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
