"""Turns views into a plan: what to repack, how to tile the product, and how each tile is moved. It is pure."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from farm_kernels.einsum import configs
from farm_kernels.einsum.configs import Config, Cut, Overrides, Work
from farm_kernels.einsum.estimates import estimate_ns
from farm_kernels.einsum.repacking import Repack, plan_repack
from farm_kernels.einsum.roles import assign_roles, should_swap
from farm_kernels.einsum.tiles import (
    Access,
    Means,
    Side,
    Span,
    boxed_side,
    can_realign,
    count,
    engine_box,
    moves_vectors,
    span_of,
    tiled_letters,
)
from farm_kernels.einsum.views import Extents, View, merge_letters
from farm_kernels.launching import Card, cdiv


@dataclass(frozen=True)
class Product:
    extents: Extents
    batch: Span
    rows: Side
    columns: Side
    depth: Side
    left: Access  # of a [rows, depth] tile
    right: Access  # [depth, columns], or as `left` if it is pointwise
    output: Access  # [rows, columns]
    is_pointwise: bool
    config: Config
    programs: int  # for each split

    @property
    def tiles(self) -> int:
        return self.batch.count * count(self.rows) * count(self.columns)


@dataclass(frozen=True)
class Plan:
    swaps: bool  # b is the left operand
    repacks: tuple[Repack | None, Repack | None]  # of the left and the right
    product: Product
    overlaps: bool
    estimate_ns: float  # of the product


def plan_contraction(
    a: View, b: View, output: View, extents: Extents, itemsize: int, card: Card, forced: Overrides
) -> Plan:
    """No extent or size may be 0."""
    extents, (a, b, output) = merge_letters(extents, [a, b, output])
    swaps = should_swap(a, b, output)
    given = _Planner(*((b, a) if swaps else (a, b)), output, extents, itemsize, card, forced)
    left_repack, left = given.repacked(given.left, given.roles.rows, given.work.columns)
    right_repack, right = given.repacked(given.right, given.roles.columns, given.work.rows)
    extents, (left, right, output) = merge_letters(extents, [left, right, output])
    candidates = _Planner(left, right, output, extents, itemsize, card, forced).products()
    estimate, product = min(candidates, key=lambda candidate: candidate[0])
    return Plan(
        swaps, (left_repack, right_repack), product, configs.overlaps_launches(card, estimate, forced), estimate
    )


class _Planner:
    def __init__(
        self, left: View, right: View, output: View, extents: Extents, itemsize: int, card: Card, forced: Overrides
    ) -> None:
        self.left, self.right, self.output, self.extents, self.forced = left, right, output, extents, forced
        self.roles = roles = assign_roles(left, right, output, extents)
        groups = (roles.batch, roles.rows, roles.columns, roles.inner, roles.outer + roles.taps)
        batch, rows, columns, inner, outer = (span_of(letters, extents).extent for letters in groups)
        size = (left.elements + right.elements + output.elements) * itemsize
        looked_up = {lookup.letter for axis in left.axes + right.axes for lookup in axis.lookups}
        looks_up = not looked_up.isdisjoint(roles.outer + roles.inner + roles.taps)
        self.work = Work(batch, rows, columns, inner, outer, itemsize, size, roles.is_pointwise, looks_up, card)
        self._boxed: dict[tuple[tuple[str, ...], int], Side] = {}

    def repacked(self, view: View, letters: Sequence[str], across: int) -> tuple[Repack | None, View]:
        """`letters` are the operand's side of the output, and `across` is the extent of the other."""
        directions, itemsize = (self.roles.inner, letters), self.work.itemsize
        if any(moves_vectors(view, direction, self.extents, itemsize) for direction in directions):
            return None, view
        reads = math.prod(self.extents[one] for one in set(view.mentions)) / view.elements * cdiv(across, 256)
        realigns = any(self._realigns(view, direction) for direction in directions)
        if not configs.should_repack(self.work, reads, realigns, self.forced):
            return None, view
        return plan_repack(view, directions, self.extents, itemsize) or (None, view)

    def products(self) -> Iterator[tuple[float, Product]]:
        """Each with its estimated time."""
        for shape in configs.tile_shapes(self.work, self.forced):
            for engine in configs.engine_choices(self.work, self.forced):
                for boxes in configs.box_choices(self.forced) if engine else [False]:
                    yield from self._products_of(*shape, engine, boxes)

    def _products_of(
        self, height: int, width: int, step: int, engine: bool, boxes: bool
    ) -> Iterator[tuple[float, Product]]:
        roles, extents, work = self.roles, self.extents, self.work
        depth = span_of(roles.outer, extents), span_of(roles.inner, extents, step), span_of(roles.taps, extents)
        rows, left = self._operand(self.left, roles.rows, height, depth, engine, boxes)
        if roles.is_pointwise:
            columns: Side = (span_of([], extents),)
            right = self._access(self.right, rows, depth, engine)
        else:
            columns, turned = self._operand(self.right, roles.columns, width, depth, engine, boxes)
            right = Access(turned.view, turned.means, not turned.is_transposed, turned.box)
        stores = engine and self.forced.engine_stores is not False
        box = engine_box(self.output, rows, columns, extents, work.itemsize) if stores else ()
        by_pointers = Access(self.output, Means.POINTERS)
        output = Access(self.output, Means.ENGINE, box=box) if box else by_pointers

        tiles = work.batch * count(rows) * count(columns)
        cut = Cut(height, width, step, count(rows), tiles, count(depth), left, right, output)
        for config in configs.configs_for(work, cut, self.forced):
            slots = config.resident * work.card.multiprocessors
            programs = min(tiles, slots) if config.persistent else tiles
            accesses = left, right, by_pointers if config.splits > 1 else output
            sides = span_of(roles.batch, extents), rows, columns, depth
            product = Product(extents, *sides, *accesses, roles.is_pointwise, config, programs)
            yield estimate_ns(work, cut, config), product

    def _operand(
        self, view: View, letters: tuple[str, ...], size: int, depth: Side, engine: bool, boxes: bool
    ) -> tuple[Side, Access]:
        """An operand's side, and its access as a [side, depth] tile. A flat side wastes none, but needs pointers."""
        if boxes and len(letters) > 1:
            if (letters, size) not in self._boxed:
                run = size if view.stride_of(letters[-1]) == 1 else configs.least_run(self.work, self.forced)
                self._boxed[letters, size] = boxed_side(letters, self.extents, size, run)
            side = self._boxed[letters, size]
            access = self._access(view, side, depth, engine)
            lets_engine_store = letters == self.roles.columns and len(tiled_letters(side)) == 1
            if access.means == Means.ENGINE or (access.means == Means.REALIGNED and lets_engine_store):
                return side, access
        side = (span_of(letters, self.extents, size),)
        return side, self._access(view, side, depth, engine)

    def _access(self, view: View, side: Side, depth: Side, engine: bool) -> Access:
        inner, across = tiled_letters(depth), tiled_letters(side)
        # Past the sum's end both tiles must be zero, or an infinity in one would meet the other's zero.
        if engine and inner and view.own_axis(inner[-1], self.extents):
            for is_transposed, slow, fast in ((False, side, depth), (True, depth, side)):
                if box := engine_box(view, slow, fast, self.extents, self.work.itemsize):
                    return Access(view, Means.ENGINE, is_transposed, box)
        for is_transposed, letters in ((False, inner), (True, across)):
            if moves_vectors(view, letters, self.extents, self.work.itemsize):
                return Access(view, Means.VECTORS, is_transposed)
            if self._realigns(view, letters):
                return Access(view, Means.REALIGNED, is_transposed)
        across_stride, inner_stride = (view.stride_of(one[-1]) if one else 0 for one in (across, inner))
        return Access(view, Means.POINTERS, (across_stride or math.inf) < (inner_stride or math.inf))

    def _realigns(self, view: View, letters: Sequence[str]) -> bool:
        is_allowed = self.forced.realign is not False and not self.roles.is_pointwise
        return is_allowed and can_realign(view, letters, self.extents, self.work.itemsize)
