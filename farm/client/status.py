"""What `farm status --json` says of a run."""

import time
from collections.abc import Callable
from typing import NotRequired, TypedDict

from farm.client.leaders import BestSoFar
from farm.client.polling import Obstacles
from farm.ledger.connection import Ledger
from farm.ledger.summaries import Summary, read_all
from farm.server import managed
from farm.server.access import open_ledger


class Status(TypedDict):
    id: str
    name: str
    user: str
    priority: str
    submitted_at: str
    state: str  # queued, running, finished or cancelled
    cases: int
    counts: dict[str, int]  # by status
    seconds_left: float | None
    obstacles: list[str]  # why no worker can take what waits
    best: NotRequired[list[BestSoFar]]  # of its searches until it ends, where one run is asked for


def statuses_at(url: str | None, notify: Callable[[str], None]) -> list[Status]:
    """Without a client, whose planner takes a while to import."""
    if not (url or managed.has_data()):
        return []
    with open_ledger(url, notify) as ledger:
        return statuses(ledger, notify)


def statuses(ledger: Ledger, notify: Callable[[str], None]) -> list[Status]:
    obstacles = Obstacles(ledger)
    return [status_of(run, obstacles) for run in read_all(ledger, notify)]


def status_of(run: Summary, obstacles: Obstacles) -> Status:
    progress, (reasons, is_stuck) = run.progress, obstacles.of(run)
    return Status(
        id=run.id,
        name=run.name,
        user=run.user,
        priority=run.priority,
        submitted_at=time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(run.submitted_at)),
        state=progress.state,
        cases=progress.cases,
        counts=progress.counts,
        seconds_left=None if is_stuck or run.may_grow else progress.seconds_left,
        obstacles=reasons,
    )
