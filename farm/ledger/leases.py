"""A worker's side of the ledger: leasing a batch, recording its results, and sweeping up after others."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from farm.errors import Unavailable
from farm.ledger import keys
from farm.ledger.calls import CallSummary
from farm.ledger.connection import Argument, Ledger
from farm.ledger.outbox import Outbox
from farm.ledger.runs import by_case
from farm.records import Batch, Environment, Group, Part, Result, Worker

_BATCHES_AHEAD = 128
_READ_AT_ONCE = 8


class LeaseLost(Exception):
    """The run was cancelled, or the batch was given to another worker."""


@dataclass(frozen=True)
class Entry:
    """A result of a final, for a case of any batch."""

    batch: int
    case: int
    generation: int
    earlier_status: str | None  # of the result that it replaces
    result: Result
    environment: Environment


@dataclass(frozen=True)
class Beat:
    is_held: bool  # whether the worker still has its lease
    too_new: dict[str, int]  # the latest run of each format that this farm cannot read, with that format


@dataclass(frozen=True)
class Rivals:
    """The other runs that wait for a worker."""

    priority: int  # of the run that asked
    is_outranked: bool  # whether one has a higher priority
    users: frozenset[str]  # of those with the same priority


@dataclass(frozen=True)
class Lease:
    ledger: Ledger
    ref: str  # "run/target/batch"
    token: str  # "worker/nonce"
    batch: Batch
    batches_in_run: int
    generations: dict[int, int]
    deaths: dict[int, int]  # by case: the workers that were lost while it ran
    recorded: frozenset[str]
    outbox: Outbox = field(compare=False)

    def is_recorded(self, case: int) -> bool:
        return f"{case}:{self.generations.get(case, 0)}" in self.recorded

    def begin(self, case: int) -> None:
        """Notes which case to blame if this worker dies. Once the batch has cost a worker, it waits to be sure."""
        self._post("begin", case)
        if self.deaths or self.outbox.has_unsent:
            self.confirm()

    def add_call(self, script: int, case: int, group: Group, summary: CallSummary) -> None:
        """Gives a script's timed call the batch's next number, and begins it."""
        self.confirm()
        self._call("add_call", script, case, msgspec.json.encode(group), msgspec.json.encode(summary))

    @property
    def number(self) -> int:
        """Of its batch."""
        return int(self.ref.rpartition("/")[2])

    def record(self, case: int, result: Result, environment: Environment, part: Part | None = None) -> bool:
        """Returns False, having recorded nothing, if it is the last result that the parts of its point lack."""
        self.confirm()
        parts = [" ".join(map(str, (self.number - part.index, *part.sizes)))] if part else []
        return (
            self._call("record", case, self.generations.get(case, 0), *_stored(result, environment), *parts) != "last"
        )

    def post_result(self, case: int, result: Result, environment: Environment) -> None:
        """As `record`, without waiting for the server. The batch is not finished until `confirm` has returned."""
        self._post("record", case, self.generations.get(case, 0), *_stored(result, environment))

    def confirm(self) -> None:
        if not all(self.outbox.confirm()):
            raise LeaseLost

    def record_final(self, entries: Sequence[Entry]) -> None:
        self.confirm()
        places = [(one.batch, one.case, one.generation, one.earlier_status or "") for one in entries]
        stored = [_stored(one.result, one.environment) for one in entries]
        self._call(
            "record_final", *(item for pair in zip(places, stored, strict=True) for part in pair for item in part)
        )

    def batches_ahead(self) -> Iterator[Batch]:
        """The next batches of its run and target, which any worker may come to take."""
        run, target, _ = self.ref.split("/")
        with self.ledger.redis() as client:
            reads = client.pipeline().hkeys(keys.SENT.format(run, target))
            sent, waiting = reads.zrange(keys.WAITING.format(run, target), 0, _BATCHES_AHEAD).execute()
        numbers = sorted(map(int, sent + waiting))
        for first in range(0, len(numbers), _READ_AT_ONCE):
            with self.ledger.redis() as client:
                records = client.hmget(keys.BATCHES.format(run), numbers[first : first + _READ_AT_ONCE])
            yield from (msgspec.json.decode(record, type=Batch) for record in records if record)

    def postpone(self) -> None:
        """Lets other runs go first for a moment, whatever their priority, unless some worker is measuring this one."""
        self._call("postpone")

    def release(self, finished: bool, hand_on: bool = True) -> None:
        """A worker that is about to exit does not hand on, since it might take its own task with it."""
        try:
            self.outbox.confirm()
        except Unavailable:
            if finished:  # else the batch is taken again anyway
                raise
        self.ledger.call("release", self.ref, self.token, int(finished), int(hand_on))

    def _post(self, operation: str, *arguments: Argument) -> None:
        if self.outbox.is_overdue:
            self.confirm()
        self.outbox.post(operation, self.ref, self.token, *arguments)

    def _call(self, operation: str, *arguments: Argument) -> Any:
        if not (reply := self.ledger.call(operation, self.ref, self.token, *arguments)):
            raise LeaseLost
        return reply


def _stored(result: Result, environment: Environment) -> tuple[str | bytes, ...]:
    described = msgspec.json.encode(environment)
    key = hashlib.sha256(described).hexdigest()[:12]
    return result.status, msgspec.json.encode(replace(result, environment=key)), key, described


def run_of(ref: str) -> str:
    return ref.partition("/")[0]


def take_lease(ledger: Ledger, ref: str, token: str, is_gpu: bool) -> Lease | None:
    """None if the task is stale: its batch is leased, finished or cancelled."""
    granted = ledger.call("lease", ref, token, int(is_gpu))
    if not granted:
        return None
    batch = msgspec.json.decode(granted["batch"], type=Batch)
    generations, deaths = (by_case(kind, granted["progress"]) for kind in ("generation", "deaths"))
    recorded = frozenset(granted["recorded"].split())
    return Lease(ledger, ref, token, batch, int(granted["batches"]), generations, deaths, recorded, Outbox(ledger))


def sweep(ledger: Ledger) -> None:
    """Sends the batches that are due, lost or abandoned."""
    ledger.call("sweep")


def beat(ledger: Ledger, worker: Worker, lease: Lease | None) -> Beat:
    """Announces the worker, renews its lease, and sweeps unless another has just done so."""
    held = (lease.ref, lease.token) if lease else ()
    return Beat(**ledger.call("beat", worker.id, msgspec.json.encode(worker), int(worker.gpu_name is not None), *held))


def abandon(ledger: Ledger, worker_id: str) -> None:
    ledger.call("abandon", worker_id)


def rivals(ledger: Ledger, run: str, routes: list[str]) -> Rivals:
    found = ledger.call("rivals", run, *routes)
    return Rivals(int(found["priority"]), found["is_outranked"], frozenset(found["users"]))
