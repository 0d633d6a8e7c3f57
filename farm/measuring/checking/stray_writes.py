"""Writes to an input's storage that lie outside every view of it."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from farm.measuring.checking import guards, storages
from farm.measuring.checking.snapshot import Snapshot

_FLOAT_MARK = 0x3535353535353535  # a harmless number in any float format


@dataclass(frozen=True)
class StrayWrite:
    place: str
    is_past_the_end: bool  # else between or beside a view's elements


def find_stray_writes(snapshot: Snapshot, written: set[int], leaves: dict[str, Any]) -> list[StrayWrite]:
    """`written` has the addresses of the storages that differ from the snapshot."""
    views: dict[int, list[tuple[str, torch.Tensor]]] = {}
    for place, leaf in leaves.items():
        for part in storages.parts_of([leaf] if isinstance(leaf, torch.Tensor) else []):
            views.setdefault(storages.address(part), []).append((place, part))
    found = []
    for address in written & set(views):
        (place, view), *_ = views[address]
        if (offset := snapshot.first_stray_byte([part for _, part in views[address]])) is not None:
            found.append(StrayWrite(place, guards.is_in_band(snapshot.original(view), offset)))
    return found


def with_marked_padding(snapshot: Snapshot, tensors: list[torch.Tensor]) -> Snapshot | None:
    """The same values, with no zeros in the padding, where a stray zero would go unseen. None if there are none.

    The snapshot must be loaded, and is left so.
    """
    views: dict[int, list[torch.Tensor]] = {}
    for part in storages.parts_of(tensors):
        views.setdefault(storages.address(part), []).append(part)
    if not (padded := [some for some in views.values() if some[0] in snapshot and not any(map(_fills_storage, some))]):
        return None
    for some in padded:
        words = storages.whole(some[0], storages.bits(some[0]).dtype)
        words.masked_fill_(words == 0, _FLOAT_MARK % 256**words.itemsize if some[0].is_floating_point() else 1)
        for view in some:
            storages.writable(view).copy_(storages.writable(snapshot.original(view)))
    changed = snapshot.changed()
    marked = Snapshot(some[0] for some in padded if storages.address(some[0]) in changed)
    snapshot.restore(changed)
    return snapshot.with_values_of(marked) if changed else None


def _fills_storage(view: torch.Tensor) -> bool:
    """Apart from its band."""
    count = math.prod(size for size, stride in zip(view.shape, view.stride(), strict=True) if stride)
    return guards.is_size_of(view.untyped_storage().nbytes(), count * view.itemsize)
