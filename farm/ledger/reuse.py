"""The ledger's part in `--reuse`: earlier results that a worker may copy, and what each fingerprint depends on."""

import hashlib
from collections.abc import Sequence

import msgspec

from farm.ledger import keys
from farm.ledger.connection import Ledger
from farm.records import Environment, Result, Suite

_FOLLOWED = (None, "module", "main")  # values of runs_as: a benchmark file, or a perf_report plot


class Copy(msgspec.Struct, frozen=True, array_like=True):
    result: Result
    environment: Environment


Offer = dict[str, Copy]  # by case_id: all the rivals of a point, from one earlier run


def is_reusable(suite: Suite) -> bool:
    """Not a search, nor where code runs in a sandbox, or under another interpreter or environment than the worker's."""
    is_followed = suite.source.runs_as in _FOLLOWED and not suite.search
    return is_followed and not any(one.python or one.env for one in suite.variants)


def settings_hash(suite: Suite) -> str:
    """Of what the matrix says of a case, beyond its id."""
    sources = [suite.source, *(variant.source for variant in suite.variants)]
    imports = [(one.module, one.root, one.packages, one.runs_as, one.invocation) for one in sources]
    measure = msgspec.structs.asdict(suite.measure)
    if not suite.measure.counters:  # a stored run's rows must keep their fingerprints
        del measure["counters"]
    settings: list[object] = [suite.attribute, measure, suite.baseline, imports]
    settings += [(one.name, one.source.setup) for one in suite.every_variant if one.source.setup]
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()[:8]


def offers_field(suite: int, params: str) -> str:
    return f"offers:{suite}:{params}"


def dependencies_field(fingerprint: str) -> str:
    return f"dependencies:{fingerprint}"


def read_offers(ledger: Ledger, run: str, suite: int, params: str) -> list[Offer]:
    """One for each GPU model."""
    with ledger.redis() as client:
        return msgspec.json.decode(
            client.hget(keys.REUSE.format(run), offers_field(suite, params)) or "[]", type=list[Offer]
        )


def decide(ledger: Ledger, run: str, batch: int, group: int, offer: int | None) -> int | None:
    """Which offer a point takes, if any. The first worker to ask decides for all, so no point is copied in part."""
    ledger.call("note_for_reuse", run, field := f"decision:{batch}:{group}", msgspec.json.encode(offer))
    with ledger.redis() as client:
        return msgspec.json.decode(client.hget(keys.REUSE.format(run), field) or "null", type=int | None)


def add_dependencies(ledger: Ledger, run: str, fingerprint: str, dependencies: Sequence[str]) -> None:
    ledger.call("note_for_reuse", run, dependencies_field(fingerprint), msgspec.json.encode(dependencies))


def read_dependencies(ledger: Ledger, run: str, fingerprints: Sequence[str]) -> dict[str, list[str]]:
    with ledger.redis() as client:
        fields = list(map(dependencies_field, fingerprints))
        found = zip(fingerprints, client.hmget(keys.REUSE.format(run), fields) if fields else (), strict=True)
    return {fingerprint: msgspec.json.decode(names, type=list[str]) for fingerprint, names in found if names}


def read_all_dependencies(ledger: Ledger, run: str) -> dict[str, list[str]]:
    """Of the results that the run has so far."""
    with ledger.redis() as client:
        environments = [
            msgspec.json.decode(one, type=Environment) for one in client.hvals(keys.ENVIRONMENTS.format(run))
        ]
    return read_dependencies(ledger, run, sorted({one.fingerprint for one in environments if one.fingerprint}))
