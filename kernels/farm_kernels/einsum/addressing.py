"""Writes the Triton statements that find a tile of a view.

Only integers and this package's own names go into the text: letters and tables are known by their positions.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from farm_kernels.einsum.expressions import scalar_digit, scaled, total, vector_digit
from farm_kernels.einsum.tiles import Access, Side, Span
from farm_kernels.einsum.views import Axis, Extents, View


class Source:
    def __init__(self, extents: Extents, is_wide: bool) -> None:
        self.extents = extents
        self.is_wide = is_wide  # indices need 64 bits
        self.lines: list[str] = []
        self._indent = ""

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def let(self, name: str, expression: str) -> str:
        self.line(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]

    def index(self, expression: str) -> str:
        return f"tl.cast({expression}, tl.int64)" if self.is_wide else expression


@dataclass(frozen=True)
class Track:
    """A span, with the variable that holds its flat index."""

    span: Span
    index: str


def _digit(track: Track, below: int, base: int) -> str:
    digit = scalar_digit if track.span.block == 1 else vector_digit
    return digit(track.index, below, base, track.span.extent)


def starts(source: Source, name: str, side: Side, position: str) -> list[Track]:
    """Where each span starts, for the tile at a position along the side."""
    counts = [span.count for span in side]
    tracks = []
    for number, span in enumerate(side):
        if span.letters or span.block > 1:
            place = scalar_digit(position, math.prod(counts[number + 1 :]), span.count, math.prod(counts))
            tracks.append(Track(span, source.let(f"{name}{number}", scaled(place, span.block))))
    return tracks


def lanes(source: Source, name: str, tracks: Sequence[Track], is_fast: bool, lane: str | None = None) -> list[Track]:
    """The indices of a side's lanes, or of those in `lane`: as a row if it `is_fast`, and else as a column."""
    blocks = [track.span.block for track in tracks]
    size = math.prod(blocks)
    lane = source.index(lane or f"tl.arange(0, {size:d})")
    spread = []
    for number, track in enumerate(tracks):
        if track.span.block > 1:
            within = vector_digit(lane, math.prod(blocks[number + 1 :]), track.span.block, size)
            index = f"({track.index} + {within})[{'None, :' if is_fast else ':, None'}]"
            track = replace(track, index=source.let(f"{name}_{track.index}", index))
        spread.append(track)
    return spread


def _letters(tracks: Sequence[Track], extents: Extents) -> dict[str, str]:
    values = {}
    for track in tracks:
        below = track.span.extent
        for letter in track.span.letters:
            below //= extents[letter]
            values[letter] = _digit(track, below, extents[letter])
    return values


def coordinates(source: Source, access: Access, tracks: Sequence[Track]) -> list[str]:
    """Of a descriptor's block. The engine reads zeros outside an axis, and writes nothing there."""
    values = _letters(tracks, source.extents)
    sums = [total(values[letter] for letter in axis.letters) for axis, _ in access.box]
    return [f"tl.cast({one}, tl.int32)" for one in sums] if source.is_wide else sums


class Address:
    """The pointers and mask of a tile. Tracks are added as they become known, so that loops hold only what changes."""

    def __init__(self, source: Source, name: str, view: View, realigned: Axis | None = None) -> None:
        self._source, self._name, self._view, self._realigned = source, name, view, realigned
        self._checked = [axis for axis in view.axes if axis.may_miss(source.extents) or axis is realigned]
        self._unchecked = View(tuple(axis for axis in view.axes if not any(axis is one for one in self._checked)))
        self._pointers = name
        self._masks: list[str] = []
        self._sums: list[list[str]] = [[] for _ in self._checked]
        self._lookups: list[list[str]] = [[] for _ in self._checked]
        self._variables = 0

    def branch(self) -> "Address":
        """One to add more tracks to, which leaves this one as it is."""
        return copy.deepcopy(self, {id(shared): shared for shared in (self._source, self._view, *self._view.axes)})

    def entries(self, tracks: Sequence[Track]) -> list[str]:
        """The loads from tables that these tracks need."""
        loads = []
        for track in tracks:
            values = _letters([track], self._source.extents)
            tail = f", {track.index} < {track.span.extent:d}, other=0" if track.span.extent % track.span.block else ""
            lookups = [one for axis in self._checked for one in axis.lookups if one.letter in values]
            for one in lookups:
                loads.append(f"tl.load(table{one.table:d} + {scaled(values[one.letter], one.stride)}{tail})")
        return loads

    def add(self, tracks: Sequence[Track], entries: Sequence[str] = ()) -> None:
        """`entries` are the results of those loads, if they are made already."""
        loaded = iter(entries or self.entries(tracks))
        if offsets := [offset for track in tracks for offset in self._offsets(track)]:
            self._pointers = self._let("at", f"{self._pointers} + ({total(offsets)})")
        for track in tracks:
            if (limit := self._limit(track.span)) is not None:
                self._masks.append(self._let("inside", f"{track.index} < {limit:d}"))
            values = _letters([track], self._source.extents)
            for axis, sums, lookups in zip(self._checked, self._sums, self._lookups, strict=True):
                sums += [self._let("index", values[letter]) for letter in axis.letters if letter in values]
                mentions = [one for one in axis.lookups if one.letter in values]
                lookups += [self._let("entry", f"{next(loaded)}.to(tl.int64)") for _ in mentions]

    def only_if(self, condition: str) -> None:
        self._masks.append(f"({condition})")

    def load(self, slow: int, fast: int) -> str:
        """The tile, or what `realign` makes it from."""
        pointers, mask, index = self._finish()
        if self._realigned:
            pointers = f"tl.broadcast_to({pointers}, [{slow:d}, {fast // 2:d}])"
            return f"fetch_straddled({pointers}, {index}, {self._realigned.size:d}, {mask})"
        return f"tl.load(tl.broadcast_to({pointers}, [{slow:d}, {fast:d}]){f', {mask}, other=0.0' if mask else ''})"

    def store(self, tile: str) -> None:
        pointers, mask, _ = self._finish()
        self._source.line(f"tl.store(tl.broadcast_to({pointers}, {tile}.shape), {tile}, {mask})")

    def _finish(self) -> tuple[str, str | None, str | None]:
        """The pointers, the mask if any, and the index along a realigned axis, which is in neither."""
        offsets, masks, realigned = [], list(self._masks), None
        for axis, sums, lookups in zip(self._checked, self._sums, self._lookups, strict=True):
            if lookups:
                # Beyond these bounds nothing is inside the axis, and within them nothing overflows.
                bounded = f"tl.minimum(tl.maximum({total(lookups)}, {-axis.reach(self._source.extents):d}), "
                bounded += f"{axis.size:d})"
                sums = [*sums, bounded if self._source.is_wide else f"{bounded}.to(tl.int32)"]
            index = self._let("index", total(sums))
            if axis is self._realigned:
                realigned = index
                continue
            offsets.append(scaled(index, axis.stride))
            masks += [f"({index} >= 0)"] * bool(lookups) + [f"({index} < {axis.size:d})"]
        pointers = f"{self._pointers} + ({total(offsets)})" if offsets else self._pointers
        return pointers, " & ".join(masks) or None, realigned

    def _offsets(self, track: Track) -> list[str]:
        """Letters that follow each other in this view are not taken apart, which would hide that they do."""
        runs: list[tuple[int, int]] = []  # extent and stride, innermost first
        for letter in reversed(track.span.letters):
            extent, stride = self._source.extents[letter], self._unchecked.stride_of(letter)
            if runs and stride == math.prod(runs[-1]):
                runs[-1] = (runs[-1][0] * extent, runs[-1][1])
            else:
                runs.append((extent, stride))
        offsets, below = [], 1
        for extent, stride in runs:
            if stride:
                offsets.append(scaled(_digit(track, below, extent), stride))
            below *= extent
        return offsets[::-1]

    def _limit(self, span: Span) -> int | None:
        """Where the span's last tile must stop. Taking in an axis's padding keeps vectors whole."""
        axis = self._view.own_axis(span.letters[0], self._source.extents) if len(span.letters) == 1 else None
        limit = axis.size if axis else span.extent
        return limit if span.count * span.block > limit else None

    def _let(self, kind: str, expression: str) -> str:
        self._variables += 1
        return self._source.let(f"{self._name}_{kind}{self._variables}", expression)
