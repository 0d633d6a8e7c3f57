"""Writes a planned run into the ledger, whole or not at all."""

import getpass
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import redis
from msgspec.structs import replace

from farm import routing
from farm.errors import Unavailable
from farm.ledger import keys, leases
from farm.ledger.connection import Ledger
from farm.ledger.summaries import Heading
from farm.matrix.plan import Plan
from farm.records import RunRecord
from farm.sources.bundle import Bundle

_STAGING_S = 3600
_PIECE_BYTES = 2**19  # small enough to cross a slow link within the time-out


def current_user() -> str:
    with suppress(KeyError, OSError):
        return os.environ.get("FARM_USER", "").strip() or getpass.getuser()
    return f"uid {os.getuid()}"


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def write(ledger: Ledger, plan: Plan, priority: str = routing.NORMAL) -> RunRecord:
    run = RunRecord(
        id=plan.run_id or new_run_id(),
        name=plan.name,
        user=current_user(),
        submitted_at=time.time(),
        matrix=plan.matrix,
        overrides=plan.overrides,
        suites=plan.suites,
        param_types=plan.parameter_types.columns(),
        cases=plan.cases,
        plots=plan.plots,
        has_offers=bool(plan.offers),
        code_hashes=plan.code_hashes,
    )
    try:
        batches, targets = _stage(ledger, run.id, plan)
        run, parts = replace(run, batches=batches), len(targets) + len(plan.bundles) + run.has_offers
        records = msgspec.json.encode(run), msgspec.json.encode(Heading.of(run))
        if not ledger.call(
            "commit", run.id, *records, run.user, routing.PRIORITIES[priority], batches, parts, *targets
        ):
            raise Unavailable("the server dropped part of the run as it was written; set maxmemory-policy noeviction")
    except BaseException:
        with suppress(Unavailable):
            ledger.call("remove", run.id)
        raise
    return run


def start(ledger: Ledger) -> None:
    with suppress(Unavailable):  # the run is in, and any worker's sweep will start it
        leases.sweep(ledger)


def wait_until_on_disk(ledger: Ledger) -> None:
    """Redis syncs its log once a second. One older than 7.2, or with no log, cannot be asked to wait for that."""
    with suppress(Unavailable), ledger.redis() as client, suppress(redis.ResponseError):
        # It waits for the writes of its own connection only.
        client.pipeline(transaction=False).append(keys.SWEPT, "").waitaof(1, 0, 2000).execute()


def risks_of_loss(ledger: Ledger) -> list[str]:
    """The server's settings that would lose results, each with its remedy."""
    risks = []
    with suppress(Unavailable), ledger.redis() as client:
        memory = client.info("memory")
        if memory.get("maxmemory") and str(memory.get("maxmemory_policy")).startswith("allkeys"):
            risks.append("drops keys when it is full, which would lose results. Set maxmemory-policy noeviction.")
        if client.info("persistence").get("aof_enabled") == 0:
            risks.append("does not log its writes, so a crash would lose runs and results. Set appendonly yes.")
    return risks


def pieces_of(bundle: Bundle) -> Iterator[tuple[int, bytes]]:
    return enumerate(bundle.archive[at : at + _PIECE_BYTES] for at in range(0, len(bundle.archive), _PIECE_BYTES))


def add_bundle(ledger: Ledger, run: str, bundle: Bundle) -> None:
    """To a run that is committed."""
    for number, piece in pieces_of(bundle):
        ledger.call("add_piece", run, bundle.digest, number, piece)


def _stage(ledger: Ledger, run: str, plan: Plan) -> tuple[int, list[str]]:
    targets: dict[str, None] = {}
    count = unsent_bytes = 0
    with ledger.redis() as client:
        writes = client.pipeline()

        def expiring(key: str, is_part: bool) -> None:
            writes.expire(key, _STAGING_S)
            if is_part:
                writes.sadd(keys.PARTS.format(run), key).expire(keys.PARTS.format(run), _STAGING_S)

        for digest, bundle in plan.bundles.items():
            for number, piece in pieces_of(bundle):
                writes.hset(keys.BUNDLE.format(run, digest), number, piece)
                expiring(keys.BUNDLE.format(run, digest), is_part=True)
                writes.execute()
        for number, (field, value) in enumerate(plan.offers.items()):
            writes.hset(keys.REUSE.format(run), field, value)
            if number == 0:
                expiring(keys.REUSE.format(run), is_part=True)
            if (unsent_bytes := unsent_bytes + len(value)) > _PIECE_BYTES:
                writes.execute()
                unsent_bytes = 0
        for batch in plan.batches():
            record = msgspec.json.encode(batch)
            writes.hset(keys.BATCHES.format(run), count, record)
            writes.zadd(keys.WAITING.format(run, batch.target), {count: count})
            if batch.target not in targets:
                expiring(keys.BATCHES.format(run), is_part=False)
                expiring(keys.WAITING.format(run, batch.target), is_part=True)
            targets[batch.target] = None
            count += 1
            unsent_bytes += len(record)
            if unsent_bytes > _PIECE_BYTES:
                writes.execute()
                unsent_bytes = 0
        writes.execute()
    return count, list(targets)
