"""The calls that a script times. They are known only as it runs, so each joins the script's batch as a group.

A call is kept in the batch's progress, under its number. From then on it is a case like any other: it is pending, takes
the blame for a worker's death, has one result in each generation, and can be retried.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from farm.ledger import keys
from farm.ledger.connection import Ledger
from farm.matrix.parameter_types import ParameterTypes, kinds_of
from farm.records import Batch, Group, RunRecord

_decode_group = msgspec.json.Decoder(Group).decode


class CallSummary(msgspec.Struct, frozen=True):
    """Of a batch's calls: what a reader must know of them before it has read any."""

    count: int = 0
    examples: tuple[dict[str, Any], ...] = ()  # one point for each set of names and types

    def with_call(self, params: dict[str, Any]) -> "CallSummary":
        is_known = kinds_of(params) in map(kinds_of, self.examples)
        return CallSummary(self.count + 1, self.examples if is_known else (*self.examples, params))


def read_summaries(ledger: Ledger, run_id: str) -> dict[int, CallSummary]:
    """By batch, in order."""
    with ledger.redis() as client:
        fields = [name for name in client.hkeys(keys.RUN.format(run_id)) if name.startswith(b"calls:")]
        records = client.hmget(keys.RUN.format(run_id), fields) if fields else []
    found = sorted((int(name.partition(b":")[2]), one) for name, one in zip(fields, records, strict=True) if one)
    return {batch: msgspec.json.decode(record, type=CallSummary) for batch, record in found}


def with_summaries(ledger: Ledger, run: RunRecord) -> RunRecord:
    """Readers of this record see just the calls that it has columns for, however many are added meanwhile."""
    summaries, types = read_summaries(ledger, run.id), ParameterTypes.of_columns(run.param_types)
    for params in (params for summary in summaries.values() for params in summary.examples):
        types.add(params)
    return replace(run, param_types=types.columns(), calls={batch: one.count for batch, one in summaries.items()})


def with_calls(batch: Batch, progress: Mapping[str, bytes], count: int) -> Batch:
    """A planned batch with its first `count` calls."""
    first = len(batch.groups[0].cases)
    stored = filter(None, (progress.get(f"call:{case}") for case in range(first, first + count)))
    return replace(batch, groups=[*batch.groups, *map(_decode_group, stored)])


def read_with_calls(ledger: Ledger, run: RunRecord, number: int, batch: Batch) -> Batch:
    """Adds the calls that the batch lacks."""
    own = len(batch.groups[0].cases)
    fields = [f"call:{own + index}" for index in range(len(batch.groups) - 1, run.calls.get(number, 0))]
    with ledger.redis() as client:
        stored = client.hmget(keys.PROGRESS.format(run.id, number), fields) if fields else []
    return replace(batch, groups=[*batch.groups, *map(_decode_group, filter(None, stored))])
