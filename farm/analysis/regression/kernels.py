"""What changed in the kernels that a case launches."""

import functools
import itertools
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from farm.results.reading import values_of
from farm.text.words import shortened, some_of

_FACTS = {"launches": "launches", "registers": "registers", "shared_memory_bytes": "bytes of shared memory"}
_LONGEST_NAME = 100

Kernels = tuple[tuple[Any, ...], ...]  # each has its name, then its facts


def kernels_of(table: pa.Table) -> list[Kernels]:
    lists = table["kernels"].combine_chunks()
    fields = pa.Table.from_struct_array(lists.values)
    kernels = tuple(zip(*(values_of(fields, name) for name in ("name", *_FACTS)), strict=True))
    return [kernels[start:end] for start, end in itertools.pairwise(lists.offsets.to_pylist())]


def profiled_kernels(table: pa.Table) -> dict[int, list[dict[str, Any]]]:
    """By row, where any has counters."""
    lists = table["kernels"].combine_chunks()
    places = pc.list_parent_indices(lists).filter(pc.struct_field(lists.flatten(), "counters").is_valid()).unique()
    return dict(zip(places.to_pylist(), lists.take(places).to_pylist(), strict=True))


@functools.lru_cache(4096)
def kernel_changes(base: Kernels, new: Kernels) -> tuple[str, ...]:
    """What one side did not record is no change."""
    if not base or not new:
        return ()
    before, after = ({name or "": facts for name, *facts in side} for side in (base, new))
    changes = []
    for words, side, other in (("no longer launches", before, after), ("now launches", after, before)):
        if names := [shortened(name, _LONGEST_NAME) for name in side if name not in other]:
            changes.append(f"{words} {some_of(names)}")
    for name in filter(after.__contains__, before):
        facts = zip(_FACTS.values(), before[name], after[name], strict=True)
        if moved := [f"{old:,} → {now:,} {fact}" for fact, old, now in facts if None not in (old, now) and old != now]:
            changes.append(f"{shortened(name, _LONGEST_NAME)}: {', '.join(moved)}")
    return tuple(changes)
