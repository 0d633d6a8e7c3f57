"""Reading runs, and cancelling, retrying and removing them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from farm.errors import BadInput, unknown
from farm.ledger import keys, routing
from farm.ledger.connection import Ledger
from farm.records import FORMAT, RETRIED, STATUSES, Batch, Environment, Result, Run
from farm.sources.bundle import Bundle

_decode_result = msgspec.json.Decoder(Result).decode


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    counts: dict[str, int]  # by status, without zeros; they add up to the run's cases
    cancelled: bool
    started_at: float | None

    @property
    def pending(self) -> int:
        return self.counts.get("pending", 0)

    @property
    def state(self) -> str:
        if self.pending:
            return "running" if self.started_at else "queued"
        return "cancelled" if "cancelled" in self.counts else "finished"

    @property
    def seconds_left(self) -> float | None:
        done = sum(self.counts.values()) - self.pending
        if not (self.pending and done and self.started_at):
            return None
        return max(0.0, time.time() - self.started_at) * self.pending / done


@dataclass(frozen=True)
class StoredBatch:
    number: int
    batch: Batch
    generations: dict[int, int]  # by case, where it is not 0
    results: dict[int, Result]  # by case, in its latest generation


def run_ids(ledger: Ledger) -> list[str]:
    """Newest first."""
    with ledger.redis() as client:
        return [run.decode() for run in client.zrange(keys.RUNS, 0, -1, desc=True)]


def read_run(ledger: Ledger, run_id: str) -> Run:
    with ledger.redis() as client:
        version, record = client.hmget(keys.RUN.format(run_id), "format", "record")
    if record is None:
        raise BadInput(unknown("run", run_id, run_ids(ledger)))
    if int(version) > FORMAT:
        raise BadInput(f"run {run_id} has format {int(version)}, and this farm reads up to {FORMAT}. Upgrade farm.")
    return msgspec.json.decode(record, type=Run)


def find_run(ledger: Ledger, run_id: str | None, user: str) -> Run:
    """The run of that id, or with none, the user's latest."""
    if run_id is not None:
        return read_run(ledger, run_id)
    for candidate in run_ids(ledger):
        with ledger.redis() as client:
            if client.hget(keys.RUN.format(candidate), "user") == user.encode():
                return read_run(ledger, candidate)
    raise BadInput(f"{user} has no run on this server. Start one with `farm submit MATRIX`.")


def read_progress(ledger: Ledger, run: Run) -> Progress:
    with ledger.redis() as client:
        fields = ["state", "started_at", *(f"count:{status}" for status in STATUSES)]
        state, started_at, *numbers = client.hmget(keys.RUN.format(run.id), fields)
    if state is None:
        raise _removed(run)
    counts = {status: int(number or 0) for status, number in zip(STATUSES, numbers, strict=True)}
    cancelled = state == b"cancelled"
    counts["cancelled" if cancelled else "pending"] += run.cases - sum(counts.values())
    return Progress({status: n for status, n in counts.items() if n}, cancelled, started_at and float(started_at))


def waiting_lanes(ledger: Ledger, run: Run) -> list[str]:
    """`any` is `gpu` once a GPU has begun the run."""
    with ledger.redis() as client:
        names = [name.decode().split("/") for name in client.smembers(keys.LANES)]
        is_on_gpus = client.hexists(keys.RUN.format(run.id), "on_gpus")
    return sorted(
        routing.ANY_GPU if is_on_gpus and lane == routing.ANY else lane for owner, lane in names if owner == run.id
    )


def read_batches(ledger: Ledger, run: Run, only: range | None = None) -> Iterator[StoredBatch]:
    """In plan order, a few at a time."""
    with ledger.redis() as client:
        wanted = only or range(int(client.hget(keys.RUN.format(run.id), "batches") or 1))
        for numbers in (wanted[first : first + 8] for first in range(0, len(wanted), 8)):
            reads = client.pipeline()
            for number in numbers:
                reads.hget(keys.BATCHES.format(run.id), number)
                reads.hgetall(keys.PROGRESS.format(run.id, number))
                reads.hgetall(keys.RESULTS.format(run.id, number))
            replies = iter(reads.execute())
            for number, record, progress, stored in zip(numbers, replies, replies, replies, strict=True):
                if record is None:
                    raise _removed(run)
                generations = by_case("generation", {key.decode(): value for key, value in progress.items()})
                results = {}
                for field, result in stored.items():
                    case, generation = map(int, field.split(b":"))
                    if generation == generations.get(case, 0):
                        results[case] = _decode_result(result)
                yield StoredBatch(number, msgspec.json.decode(record, type=Batch), generations, results)


def by_case(kind: str, progress: dict[str, str]) -> dict[int, int]:
    """The counters of one kind in a batch's progress."""
    return {int(key.partition(":")[2]): int(value) for key, value in progress.items() if key.startswith(f"{kind}:")}


def read_environment(ledger: Ledger, run: Run, key: str) -> Environment:
    with ledger.redis() as client:
        record = client.hget(keys.ENVIRONMENTS.format(run.id), key)
    if record is None:
        raise _removed(run)
    return msgspec.json.decode(record, type=Environment)


def read_bundle(ledger: Ledger, run_id: str, digest: str) -> Bundle:
    with ledger.redis() as client:
        key = keys.BUNDLE.format(run_id, digest)
        return Bundle(digest, b"".join(client.hget(key, number) or b"" for number in range(client.hlen(key))))


def cancel(ledger: Ledger, run: Run) -> None:
    ledger.call("cancel", run.id)


def remove(ledger: Ledger, run: Run) -> None:
    ledger.call("remove", run.id)


def retry(ledger: Ledger, run: Run) -> int:
    """Queues the failed and the cancelled cases again, and returns their number."""
    cancelled = read_progress(ledger, run).cancelled
    retried = 0
    for stored in read_batches(ledger, run):
        failures = [
            f"{case} {stored.generations.get(case, 0)} {result.status}"
            for case, result in stored.results.items()
            if result.status in RETRIED
        ]
        unfinished = sum(len(group.cases) for group in stored.batch.groups) - len(stored.results)
        # Unfinished batches of a live run are queued too, which completes a retry that was interrupted.
        if failures or unfinished:
            ledger.call("retry", f"{run.id}/{stored.batch.lane}/{stored.number}", *failures)
        retried += len(failures) + (unfinished if cancelled else 0)
    return retried


def _removed(run: Run) -> BadInput:
    return BadInput(f"run {run.id} has been removed")
