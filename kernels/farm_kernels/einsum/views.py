"""A contraction as letters and strides, in its simplest form. Nothing after this sees a spec's text."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from farm_kernels.einsum.spec import Index

Extents = Mapping[str, int]


class Memory(NamedTuple):
    """All that a plan knows of a tensor."""

    shape: Sequence[int]
    strides: Sequence[int]
    is_aligned: bool  # it starts on 16 bytes


@dataclass(frozen=True)
class Lookup:
    table: int
    stride: int  # of the table
    letter: str


@dataclass(frozen=True)
class Axis:
    """Indexed by the sum of its letters and look-ups. Where a lone letter's extent is under `size`, zeros follow."""

    letters: tuple[str, ...]
    size: int
    stride: int
    lookups: tuple[Lookup, ...] = ()

    @property
    def mentions(self) -> list[str]:
        return [*self.letters, *(lookup.letter for lookup in self.lookups)]

    def reach(self, extents: Extents) -> int:
        """One more than the largest sum of its letters."""
        return 1 + sum(extents[letter] - 1 for letter in self.letters)

    def may_miss(self, extents: Extents) -> bool:
        return bool(self.lookups) or self.reach(extents) > self.size

    def is_lone(self, extents: Extents) -> bool:
        return len(self.letters) == 1 and not self.may_miss(extents)


@dataclass(frozen=True)
class View:
    axes: tuple[Axis, ...]
    is_aligned: bool = True

    @property
    def mentions(self) -> list[str]:
        return [letter for axis in self.axes for letter in axis.mentions]

    @property
    def elements(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def last_offset(self) -> int:
        return sum((axis.size - 1) * axis.stride for axis in self.axes)

    def stride_of(self, letter: str) -> int:
        return sum(axis.stride * axis.letters.count(letter) for axis in self.axes)

    def only_axis(self, letter: str) -> Axis | None:
        """The axis that the letter is added to, if it does nothing else here."""
        if self.mentions.count(letter) != 1:
            return None
        return next((axis for axis in self.axes if letter in axis.letters), None)

    def own_axis(self, letter: str, extents: Extents) -> Axis | None:
        axis = self.only_axis(letter)
        return axis if axis and axis.is_lone(extents) else None

    def is_aligned_along(self, inner: Axis, vector: int) -> bool:
        """Whether the axis is contiguous, and each of its runs starts on a multiple of `vector` elements."""
        others_are = all(axis.stride % vector == 0 for axis in self.axes if axis is not inner)
        return self.is_aligned and inner.stride == 1 and others_are


def view_of(indices: Sequence[Index], memory: Memory, extents: Extents, tables: Mapping[str, tuple[int, int]]) -> View:
    """`tables` has each one's number and stride. A diagonal becomes one axis, and letters that are always 0 go."""
    axes = []
    lone: dict[str, int] = {}
    for index, size, stride in zip(indices, memory.shape, memory.strides, strict=True):
        letters = tuple(term.letter for term in index if term.table is None and extents[term.letter] > 1)
        lookups = tuple(Lookup(*tables[term.table], term.letter) for term in index if term.table is not None)
        axis = Axis(letters, size, stride, lookups)
        if axis.is_lone(extents):
            lone[letters[0]] = lone.get(letters[0], 0) + stride
        elif axis.mentions:
            axes.append(axis)
    axes += [Axis((letter,), extents[letter], stride) for letter, stride in lone.items()]
    return View(tuple(sorted(axes, key=lambda axis: -axis.stride)), memory.is_aligned)


def merge_letters(extents: Extents, views: Sequence[View]) -> tuple[dict[str, int], list[View]]:
    """Makes one letter of any two that follow each other in the memory of every view that has either."""
    mentioned = {letter for view in views for letter in view.mentions}
    extents = {letter: extent for letter, extent in extents.items() if letter in mentioned}
    for outer, inner in itertools.permutations(extents, 2):
        if all(_follows(view, outer, inner, extents) for view in views):
            extent = extents[outer] * extents[inner]
            return merge_letters(extents | {inner: extent}, [_absorb(view, outer, inner, extent) for view in views])
    return extents, list(views)


def _follows(view: View, outer: str, inner: str, extents: Extents) -> bool:
    first, second = view.own_axis(outer, extents), view.own_axis(inner, extents)
    if first and second:
        return second.size == extents[inner] and first.stride == second.stride * second.size
    return outer not in view.mentions and inner not in view.mentions


def _absorb(view: View, outer: str, inner: str, extent: int) -> View:
    kept = [axis for axis in view.axes if axis.letters != (outer,)]
    return replace(view, axes=tuple(replace(one, size=extent) if one.letters == (inner,) else one for one in kept))
