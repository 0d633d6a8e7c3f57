"""Reading runs, and cancelling, retrying and removing them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from farm.errors import BadInput, unknown
from farm.ledger import calls, keys, summaries
from farm.ledger.connection import Ledger
from farm.ledger.script import PROGRESS_FIELDS
from farm.ledger.summaries import Progress, Summary, removed, too_new
from farm.records import ENDED, FORMAT, RETRIED, Batch, Case, Environment, Group, Result, RunRecord
from farm.sources.bundle import Bundle

_decode_result = msgspec.json.Decoder(Result).decode


@dataclass(frozen=True)
class StoredBatch:
    number: int
    batch: Batch
    generations: dict[int, int]  # by case, where it is not 0
    results: dict[int, Result]  # by case, in its latest generation


@dataclass(frozen=True)
class PointResults:
    """A group, or all parts of a tuned point. An unfinished case has no result."""

    group: Group
    results: list[tuple[Case, Result | None]]


def run_ids(ledger: Ledger) -> list[str]:
    """Newest first."""
    return [run for page in summaries.pages_of_ids(ledger) for run in page]


def read_run(ledger: Ledger, run_id: str) -> RunRecord:
    """With the calls that its scripts have timed so far."""
    run = read_as_planned(ledger, run_id)
    return calls.with_summaries(ledger, run) if any(suite.is_script for suite in run.suites) else run


def read_as_planned(ledger: Ledger, run_id: str) -> RunRecord:
    with ledger.redis() as client:
        version, record, batches = client.hmget(keys.RUN.format(run_id), "format", "record", "batches")
    if record is None:
        raise BadInput(unknown("run", run_id, next(summaries.pages_of_ids(ledger), [])))
    if int(version) > FORMAT:
        raise BadInput(too_new(run_id, int(version)))
    return replace(msgspec.json.decode(record, type=RunRecord), batches=int(batches))


def find_run(ledger: Ledger, run_id: str | None, user: str) -> RunRecord:
    """The run of that id, or with none, the user's latest."""
    if run_id is None and (run_id := summaries.latest_of(ledger, user)) is None:
        raise BadInput(f"{user} has no run on this server. Start one with `farm submit MATRIX`.")
    return read_run(ledger, run_id)


def read_progress(ledger: Ledger, run: RunRecord) -> Progress:
    with ledger.redis() as client:
        values = client.hmget(keys.RUN.format(run.id), PROGRESS_FIELDS)
    fields = {name: value.decode() for name, value in zip(PROGRESS_FIELDS, values, strict=True) if value}
    if "state" not in fields:
        raise removed(run.id)
    return Progress.of(fields, run.cases)


def read_batches(ledger: Ledger, run: RunRecord, only: Sequence[int] | None = None) -> Iterator[StoredBatch]:
    """In plan order, a few at a time."""
    with ledger.redis() as client:
        wanted = range(run.batches) if only is None else only
        for numbers in (wanted[first : first + 8] for first in range(0, len(wanted), 8)):
            reads = client.pipeline()
            for number in numbers:
                reads.hget(keys.BATCHES.format(run.id), number)
                reads.hgetall(keys.PROGRESS.format(run.id, number))
                reads.hgetall(keys.RESULTS.format(run.id, number))
            replies = iter(reads.execute())
            for number, record, progress, stored in zip(numbers, replies, replies, replies, strict=True):
                if record is None:
                    raise removed(run.id)
                progress = {key.decode(): value for key, value in progress.items()}
                batch = calls.with_calls(msgspec.json.decode(record, type=Batch), progress, run.calls.get(number, 0))
                generations, results = by_case("generation", progress), {}
                size = sum(len(group.cases) for group in batch.groups)  # a script may have timed more meanwhile
                for field, result in stored.items():
                    case, generation = map(int, field.split(b":"))
                    if generation == generations.get(case, 0) and case < size:
                        results[case] = _decode_result(result)
                yield StoredBatch(number, batch, generations, results)


def read_points(ledger: Ledger, run: RunRecord) -> Iterator[PointResults]:
    later = {number for search in run.searches.values() for number in search.batches[search.generations[0][1] :]}
    batches = read_batches(ledger, run, [number for number in range(run.batches) if number not in later])
    for stored in batches:
        if part := stored.batch.groups[0].part:
            rest = run.batches_of_point(stored.number, part)[len(part.sizes) :]
            parts = [stored, *itertools.islice(batches, len(part.sizes) - 1)]
            yield point_of([*parts, *read_batches(ledger, run, rest)])
            continue
        for group, cases in stored.batch.numbered():
            found = ((case, stored.results.get(number)) for number, case in cases)
            yield PointResults(group, [(case, result) for case, result in found if has_row(result)])


def point_of(parts: Iterable[StoredBatch]) -> PointResults:
    """With its cases in the matrix's order."""
    results: list[tuple[Case, Result | None]] = []
    places: list[int] = []
    for stored in parts:
        (group,) = stored.batch.groups
        results += [(case, stored.results.get(number)) for number, case in enumerate(group.cases)]
        places += group.part.places if group.part else ()
    return PointResults(group, [results[at] for at in sorted(range(len(places)), key=places.__getitem__)] or results)


def has_row(result: Result | None) -> bool:
    return result is None or result.status != ENDED


def read_planned(ledger: Ledger, run: RunRecord, numbers: range) -> Iterator[Batch]:
    """Batches without their results."""
    for first in range(0, len(numbers), 64):
        with ledger.redis() as client:
            records = client.hmget(keys.BATCHES.format(run.id), list(numbers[first : first + 64]))
        if None in records:
            raise removed(run.id)
        yield from (msgspec.json.decode(record, type=Batch) for record in records)


def read_latest(ledger: Ledger, run: RunRecord, batch: int) -> dict[int, int]:
    """The latest generation of each case that has a result in it."""
    with ledger.redis() as client:
        reads = client.pipeline().hgetall(keys.PROGRESS.format(run.id, batch))
        progress, fields = reads.hkeys(keys.RESULTS.format(run.id, batch)).execute()
    generations = by_case("generation", {key.decode(): value for key, value in progress.items()})
    stored = (map(int, field.split(b":")) for field in fields)
    return {case: generation for case, generation in stored if generation == generations.get(case, 0)}


def read_results(ledger: Ledger, run: RunRecord, batch: int, generations: dict[int, int]) -> dict[int, Result]:
    """Of these cases."""
    fields = [f"{case}:{generation}" for case, generation in generations.items()]
    with ledger.redis() as client:
        records = client.hmget(keys.RESULTS.format(run.id, batch), fields) if fields else []
    if None in records:
        raise removed(run.id)
    return dict(zip(generations, map(_decode_result, records), strict=True))


def by_case(kind: str, progress: dict[str, str]) -> dict[int, int]:
    """The counters of one kind in a batch's progress."""
    return {int(key.partition(":")[2]): int(value) for key, value in progress.items() if key.startswith(f"{kind}:")}


def read_environment(ledger: Ledger, run: RunRecord, key: str) -> Environment:
    with ledger.redis() as client:
        record = client.hget(keys.ENVIRONMENTS.format(run.id), key)
    if record is None:
        raise removed(run.id)
    return msgspec.json.decode(record, type=Environment)


def read_bundle(ledger: Ledger, run_id: str, digest: str) -> Bundle:
    with ledger.redis() as client:
        key = keys.BUNDLE.format(run_id, digest)
        return Bundle(digest, b"".join(client.hget(key, number) or b"" for number in range(client.hlen(key))))


def cancel(ledger: Ledger, run: RunRecord) -> None:
    ledger.call("cancel", run.id)


def remove(ledger: Ledger, run: RunRecord | Summary) -> None:
    while ledger.call("remove", run.id):
        pass


def remove_if_unchanged(ledger: Ledger, run: Summary) -> bool:
    """Removing many takes a while, in which one may be retried or extended."""
    if is_unchanged := list(summaries.read_some(ledger, [run.id], lambda _: None)) == [run]:
        remove(ledger, run)
    return is_unchanged


def retry(ledger: Ledger, run: RunRecord) -> int:
    """Queues the failed and the cancelled cases again, and returns their number."""
    cancelled, run = read_progress(ledger, run).cancelled, read_run(ledger, run.id)
    retried = 0
    for stored in read_batches(ledger, run):
        failed = {case: result for case, result in stored.results.items() if result.status in RETRIED}
        # A script's call is reached only by running the script again.
        ended = {case: result for case, result in stored.results.items() if failed and result.status == ENDED}
        failures = [f"{case} {stored.generations.get(case, 0)} {one.status}" for case, one in (failed | ended).items()]
        unfinished = sum(len(group.cases) for group in stored.batch.groups) - len(stored.results)
        # Unfinished batches of a live run are queued too, which completes a retry that was interrupted.
        if failures or unfinished:
            ledger.call("retry", f"{run.id}/{stored.batch.target}/{stored.number}", *failures)
        retried += len(failed) + (unfinished if cancelled else 0)
    return retried
