"""Writes to an input's storage that lie outside every view of it."""

from dataclasses import dataclass
from typing import Any

import torch

from farm.measuring.checking import guards, storages
from farm.measuring.checking.snapshot import Snapshot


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
