"""What the farm is doing now: the cases in hand, the runs that are next, and the latest failures."""

from dataclasses import dataclass

import msgspec

from farm.ledger import keys
from farm.ledger.connection import Ledger
from farm.records import Batch, Case, Group, Result


@dataclass(frozen=True)
class Place:
    """Where a case is in the ledger."""

    run: str
    batch: int
    case: int


@dataclass(frozen=True)
class Failed:
    place: Place
    at: float
    result: Result


def cases_in_hand(ledger: Ledger) -> dict[str, Place]:
    """By worker's id. Between two cases a worker has none."""
    with ledger.redis() as client:
        held = [(ref.decode().split("/"), token.decode()) for ref, token in client.hgetall(keys.HOLDERS).items()]
        reads = client.pipeline(transaction=False)
        for (run, _, batch), _ in held:
            reads.hget(keys.PROGRESS.format(run, batch), "running")
        running = reads.execute()
    return {
        token.partition("/")[0]: Place(run, int(batch), int(case))
        for ((run, _, batch), token), case in zip(held, running, strict=True)
        if case is not None
    }


def upcoming_runs(ledger: Ledger, most: int) -> list[str]:
    """Those that are leased, and about so many of each priority and route."""
    return list(ledger.call("upcoming", most))


def recent_failures(ledger: Ledger) -> list[Failed]:
    """Newest first, without those of runs that are removed."""
    with ledger.redis() as client:
        entries = [entry.decode().split() for entry in client.lrange(keys.FAILURES, 0, -1)]
        reads = client.pipeline(transaction=False)
        for _, run, batch, case, generation in entries:
            reads.hget(keys.RESULTS.format(run, batch), f"{case}:{generation}")
        results = reads.execute()
    return [
        Failed(Place(run, int(batch), int(case)), float(at), msgspec.json.decode(result, type=Result))
        for (at, run, batch, case, _), result in zip(entries, results, strict=True)
        if result
    ]


def read_case(ledger: Ledger, place: Place) -> tuple[Group, Case] | None:
    """None if its run has been removed."""
    with ledger.redis() as client:
        reads = client.pipeline().hget(keys.BATCHES.format(place.run), place.batch)
        batch, call = reads.hget(keys.PROGRESS.format(place.run, place.batch), f"call:{place.case}").execute()
    if call:
        group = msgspec.json.decode(call, type=Group)
        return group, group.cases[0]
    planned = msgspec.json.decode(batch, type=Batch).numbered() if batch else ()
    return next(((group, case) for group, cases in planned for number, case in cases if number == place.case), None)
