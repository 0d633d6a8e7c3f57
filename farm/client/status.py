"""What `farm status --json` says of a run."""

import time
from typing import TypedDict

from farm.client.polling import Obstacles
from farm.ledger.summaries import Summary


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
        seconds_left=None if is_stuck or run.has_scripts else progress.seconds_left,
        obstacles=reasons,
    )
