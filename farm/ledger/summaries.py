"""What listings say of runs. They are read a page at a time, so no call holds the server for long."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec

from farm import routing
from farm.errors import BadInput
from farm.ledger.connection import Ledger
from farm.records import ENDED, FORMAT, STATUSES, RunRecord

_PAGE = 250
_COUNTS = {f"count:{status}": status for status in STATUSES}
_PRIORITY_NAMES = {str(number): name for name, number in routing.PRIORITIES.items()}


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    counts: dict[str, int]  # by status, without zeros; they add up to the run's cases
    cancelled: bool
    started_at: float | None
    busy_s: float  # since then, without its waits
    batches: int

    @classmethod
    def of(cls, fields: Mapping[str, str], planned_cases: int) -> Self:
        """From the fields of a run's hash."""
        counts = {status: int(fields[name]) for name, status in _COUNTS.items() if fields.get(name, "0") != "0"}
        cancelled, started_at = fields["state"] == "cancelled", fields.get("started_at")
        rows = int(fields.get("cases", planned_cases)) + int(fields.get("calls", 0))
        if unfinished := rows - int(fields.get(f"count:{ENDED}", 0)) - sum(counts.values()):
            counts["cancelled" if cancelled else "pending"] = unfinished
        busy_s, batches = float(fields.get("busy_s", 0)), int(fields["batches"])
        return cls(counts, cancelled, float(started_at) if started_at else None, busy_s, batches)

    @property
    def pending(self) -> int:
        return self.counts.get("pending", 0)

    @property
    def cases(self) -> int:
        return sum(self.counts.values())

    @property
    def done(self) -> int:
        """The cases that have a result."""
        return self.cases - self.pending - self.counts.get("cancelled", 0)

    @property
    def state(self) -> str:
        if self.pending:
            return "running" if self.started_at else "queued"
        return "cancelled" if "cancelled" in self.counts else "finished"

    @property
    def seconds_left(self) -> float | None:
        return self.busy_s * self.pending / self.done if self.pending and self.done and self.busy_s else None


class Heading(msgspec.Struct, frozen=True):
    """The few fields of a run's record that a listing needs, as they were when it was submitted."""

    name: str
    user: str
    submitted_at: float
    cases: int
    may_grow: bool = False  # by a script or a search, so its time left is unknown

    @classmethod
    def of(cls, run: RunRecord) -> Self:
        may_grow = any(suite.is_script or suite.search for suite in run.suites)
        return cls(run.name, run.user, run.submitted_at, run.cases, may_grow)


class Summary(msgspec.Struct, frozen=True):
    id: str
    name: str
    user: str
    priority: str
    submitted_at: float
    worked_at: float  # when it was submitted or cancelled, or a worker last gave back one of its batches
    may_grow: bool
    progress: Progress
    targets: tuple[str, ...]  # of the batches that no worker has; `any` is `gpu` once a GPU has begun the run


_decode_heading = msgspec.json.Decoder(Heading).decode


def pages_of_ids(ledger: Ledger) -> Iterator[list[str]]:
    """Newest first. Runs that come or go meanwhile shift no others."""
    before = "+inf"
    while before:
        page = ledger.call("runs_before", before, _PAGE)
        before = page["next"]
        if page["runs"]:
            yield page["runs"]


def latest_of(ledger: Ledger, user: str) -> str | None:
    return next(filter(None, (ledger.call("first_of_user", user, *page) for page in pages_of_ids(ledger))), None)


def read_all(ledger: Ledger, notify: Callable[[str], None]) -> Iterator[Summary]:
    """Newest first."""
    for page in pages_of_ids(ledger):
        yield from read_some(ledger, page, notify)


def read_some(ledger: Ledger, run_ids: Sequence[str], notify: Callable[[str], None]) -> Iterator[Summary]:
    """Without those that have been removed, or whose format is too new."""
    for first in range(0, len(run_ids), _PAGE):
        for fields in ledger.call("summaries", *run_ids[first : first + _PAGE]):
            if int(fields["format"]) > FORMAT:
                notify(too_new(fields["id"], int(fields["format"])))
            else:
                yield _summary(fields)


def read_one(ledger: Ledger, run_id: str) -> Summary:
    for summary in read_some(ledger, [run_id], lambda _: None):
        return summary
    raise removed(run_id)


def removed(run_id: str) -> BadInput:
    return BadInput(f"run {run_id} has been removed, or the server has lost it")


def too_new(run_id: str, version: int) -> str:
    return f"run {run_id} has format {version}, and this farm reads up to {FORMAT}. Upgrade farm."


def _summary(fields: Mapping[str, str]) -> Summary:
    heading = _decode_heading(fields["heading"])
    return Summary(
        id=fields["id"],
        name=heading.name,
        user=heading.user,
        priority=_PRIORITY_NAMES.get(fields.get("priority", ""), routing.NORMAL),
        submitted_at=heading.submitted_at,
        worked_at=float(fields.get("worked_at", heading.submitted_at)),
        may_grow=heading.may_grow or "calls" in fields,
        progress=Progress.of(fields, heading.cases),
        targets=tuple(sorted(fields["targets"].split())),
    )
