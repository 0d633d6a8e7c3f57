"""Lets a round's results be judged after it, so that the host need not wait for each.

One pass over a result takes its checksum, fills it with NaN, and copies it to spare memory. The copying stops after the
first result that differs from the known one, so that result is still there when the round ends.
"""

import array
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from farm.measuring.checking import fused, storages, trees

_MOST_BYTES = 2**28  # beside a pass over more, a wait costs little, and the spare memory may be missed
_ALIGNMENT = 16


class Digest(NamedTuple):
    """Of the leaves of a result. A leaf that is None has no sums, and None for a layout."""

    sums: tuple[bytes, ...]
    layouts: tuple[tuple[Any, ...] | None, ...]


class Deferred:
    def __init__(self, known: Digest, sizes: list[int], device: torch.device) -> None:
        self.runs: list[int] = []  # the numbers of the calls whose results were added
        self._layouts, self._sizes = known.layouts, sizes
        total = sum(_factor(index) * sum(array.array("q", part)) for index, part in enumerate(known.sums))
        self._known = (total + 2**63) % 2**64 - 2**63
        *self._offsets, size = itertools.accumulate((one + -one % _ALIGNMENT for one in sizes), initial=0)
        self._spare = torch.empty(size, dtype=torch.uint8, device=device)
        self._sums = torch.zeros(fused.MOST_DEFERRED, dtype=torch.int64, device=device)

    @classmethod
    def for_results_like(cls, known: Digest) -> "Deferred | None":
        layouts = [one for one in known.layouts if one]
        sizes = [dtype.itemsize * math.prod(shape) for dtype, _, shape, *_ in layouts]
        if sum(sizes) > _MOST_BYTES or not all(_is_dense(shape, strides) for _, _, shape, strides, _ in layouts):
            return None
        try:
            return cls(known, sizes, layouts[0][1])
        except torch.OutOfMemoryError:
            return None

    def can_add(self, leaves: Sequence[Any]) -> bool:
        if len(self.runs) == fused.MOST_DEFERRED or not self._is_laid_out_alike(leaves):
            return False
        spans = sorted(zip((one.data_ptr() for one in leaves if one is not None), self._sizes, strict=True))
        is_apart = all(start + size <= after for (start, size), (after, _) in itertools.pairwise(spans))
        return is_apart and not any(start % _ALIGNMENT for start, _ in spans)

    def add(self, run: int, tensors: Sequence[tuple[torch.Tensor, bool]]) -> None:
        """Each tensor comes with whether to fill it with NaN."""
        spare, call = self._spare.data_ptr(), len(self.runs)
        for index, (tensor, poisons) in enumerate(tensors):
            where = tensor.data_ptr(), self._sums.data_ptr(), spare + self._offsets[index], self._sizes[index]
            fused.set_aside(*where, call, _factor(index), self._known, poisons)
        self.runs.append(run)

    def count_known(self) -> int:
        """The results before the first that differs. It waits for the card."""
        sums = self._sums.tolist()[: len(self.runs)] if self.runs else []
        return next((call for call, one in enumerate(sums) if one != self._known), len(sums))

    def with_saved_values(self, tree: Any, leaves: Sequence[Any]) -> Any | None:
        """A later call's result, which has these leaves, with the values of the first that differed."""
        if not self._is_laid_out_alike(leaves):
            return None
        tensors = (one for one in leaves if one is not None)
        saved = {
            id(one): self._spare[offset : offset + size].view(one.dtype).as_strided(one.shape, one.stride())
            for one, offset, size in zip(tensors, self._offsets, self._sizes, strict=True)
        }
        return trees.map_tensors(lambda one: trees.leaf_like(one, saved[id(one)]) if id(one) in saved else one, tree)

    def wipe(self) -> None:
        """A later call may get the spare memory, and must not find an answer there."""
        if self.runs:
            self._spare.fill_(255)

    def _is_laid_out_alike(self, leaves: Sequence[Any]) -> bool:
        return layouts_of(leaves) == self._layouts


def layouts_of(leaves: Sequence[Any]) -> tuple[tuple[Any, ...] | None, ...] | None:
    """None unless each is a plain tensor, or None."""
    if not all(one is None or (isinstance(one, torch.Tensor) and storages.is_plain(one)) for one in leaves):
        return None
    return tuple(None if one is None else storages.layout(one) for one in leaves)


def _factor(index: int) -> int:
    """So that swapping two tensors changes their total."""
    return 2 * index + 1


def _is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements fill their span, each in a place of its own."""
    reached = 1
    for stride, size in sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size != 1):
        if stride != reached or not size:
            return False
        reached *= size
    return True
