"""How letters are laid along the sides of a tile, and by what means a tile of a view can be moved."""

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from farm_kernels.einsum.views import Axis, Extents, View
from farm_kernels.launching import cdiv, next_power_of_2

VECTOR_BYTES = 16
_ENGINE_AXES = 5
_ENGINE_STRIDE_BYTES = 2**40
_ENGINE_SIZE = 2**30  # coordinates are 32-bit, and a tile may overhang


@dataclass(frozen=True)
class Span:
    """Letters that are counted as one flat index, of which a tile takes `block` values."""

    letters: tuple[str, ...]
    extent: int
    block: int

    @property
    def count(self) -> int:
        return cdiv(self.extent, self.block)


Side = tuple[Span, ...]  # of a tile: a box of its spans' blocks, in row-major order


class Means(enum.Enum):
    ENGINE = enum.auto()  # Hopper's copy engine, through a descriptor
    VECTORS = enum.auto()  # pointers that are known to reach 16 bytes at a time
    POINTERS = enum.auto()
    REALIGNED = enum.auto()  # aligned vectors, shifted in registers


@dataclass(frozen=True)
class Access:
    view: View
    means: Means
    is_transposed: bool = False  # memory runs down the tile's columns
    box: tuple[tuple[Axis, int], ...] = ()  # the descriptor's axes, each with its block


def span_of(letters: Sequence[str], extents: Extents, block: int = 1) -> Span:
    return Span(tuple(letters), math.prod(extents[letter] for letter in letters), block)


def length(side: Side) -> int:
    return math.prod(span.block for span in side)


def count(side: Side) -> int:
    return math.prod(span.count for span in side)


def tiled_letters(side: Side) -> list[str]:
    return [letter for span in side if span.block > 1 for letter in span.letters]


def boxed_side(letters: Sequence[str], extents: Extents, size: int, least_run: int) -> Side:
    """A span for each letter, in the box that covers them with fewest tiles, and then has the longest runs."""
    *others, last = letters
    shortest = min(least_run, size, next_power_of_2(extents[last]))
    powers = [1 << exponent for exponent in range(size.bit_length())]
    choices = [powers if letter in others[-3:] else [1] for letter in others]
    boxes = [(*one, size // math.prod(one)) for one in itertools.product(*choices) if math.prod(one) * shortest <= size]

    def cost(blocks: Sequence[int]) -> list[int]:
        tiles = math.prod(cdiv(extents[letter], block) for letter, block in zip(letters, blocks, strict=True))
        return [tiles, *(-block for block in reversed(blocks))]

    return tuple(span_of([letter], extents, block) for letter, block in zip(letters, min(boxes, key=cost), strict=True))


def moves_vectors(view: View, letters: Sequence[str], extents: Extents, itemsize: int) -> bool:
    """Whether pointers reach 16 bytes at a time along these letters, counted as one."""
    vector = VECTOR_BYTES // itemsize
    axis = view.own_axis(letters[-1], extents) if letters else None
    if axis is None or not view.is_aligned_along(axis, vector):
        return False
    return (axis.size if len(letters) == 1 else extents[letters[-1]]) % vector == 0


def can_realign(view: View, letters: Sequence[str], extents: Extents, itemsize: int) -> bool:
    """Whether runs of the last letter are shifted copies of aligned vectors, each wholly inside or outside its axis."""
    axis = view.only_axis(letters[-1]) if letters else None
    if axis is None or len(axis.mentions) == 1 or itemsize != 2:
        return False
    return view.is_aligned_along(axis, 8) and axis.size % 8 == 0 and extents[letters[-1]] % 8 == 0


def engine_box(view: View, slow: Side, fast: Side, extents: Extents, itemsize: int) -> tuple[tuple[Axis, int], ...]:
    """The axes of a descriptor whose block is a [slow, fast] tile, or none if there can be no such thing."""
    spans = [span for span in slow + fast if span.block > 1]
    if len(tiled_letters(fast)) != 1 or any(len(span.letters) != 1 for span in spans):
        return ()
    tiled = [(axis, span.block) for span in spans if (axis := view.only_axis(span.letters[0]))]
    if len({axis for axis, _ in tiled}) != len(spans):
        return ()
    inner = tiled[-1][0]
    fits = len(view.axes) <= _ENGINE_AXES and all(
        not axis.lookups
        and 0 < axis.stride * itemsize < _ENGINE_STRIDE_BYTES
        and max(axis.size, axis.reach(extents)) < _ENGINE_SIZE
        for axis in view.axes
    )
    if not (fits and inner.is_lone(extents) and view.is_aligned_along(inner, VECTOR_BYTES // itemsize)):
        return ()
    return (*((axis, 1) for axis in view.axes if axis not in dict(tiled)), *tiled)
