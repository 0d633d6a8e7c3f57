"""Every choice of tile and path. They are made by rule, so that a first call compiles only what it runs.

The rule lists the tiles that fit, and takes the one that estimates.py finds quickest.
benchmarks/tuning/einsum.toml times the alternatives.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from farm_kernels.einsum.tiles import Access, Means
from farm_kernels.launching import Card, cdiv, next_power_of_2

Value = TypeVar("Value")

_LEAST_FLOPS_TO_REPACK = 2**27
_MOST_READS_TO_REALIGN = 2
_LONGEST_OVERLAPPED_NS = 70_000

# With fewer than a program has threads, each thread loads the entries that it needs, and none pass through memory.
_MOST_LOOKUPS = 64
_DEEPEST_HELD = 128  # a sum with look-ups that is this short takes one step, so that an operand may be held
_SIDES = (256, 128, 64, 32, 16)
_LARGEST_AREA = 128 * 256  # 128 accumulators for each thread of 8 warps
_MOST_STAGES = 6
_MOST_SPLITS_OVER_WAVES, _FEWEST_STEPS_OVER_WAVES = 5, 32
_RESERVED_BYTES = 512  # for barriers
_BYTES_BETWEEN_PROGRAMS = 1024

REPACK_WARPS = 4
REDUCTION_TILE = 4096
SHIFT_THREADS = 256
SHIFT_ITEMS = 2  # for each thread


@dataclass(frozen=True)
class Overrides:
    """Choices to force, for tuning and tests. None leaves one to the rule. Most are fields of `Cut` or `Config`."""

    rows: int | None = None
    columns: int | None = None
    depth: int | None = None
    warps: int | None = None
    stages: int | None = None
    splits: int | None = None
    resident: int | None = None
    group: int | None = None
    run: int | None = None  # see `least_run`
    persistent: bool | None = None
    engine: bool | None = None
    engine_stores: bool | None = None
    boxes: bool | None = None  # a side of several letters is a box for the engine, rather than flat for pointers
    repack: bool | None = None
    realign: bool | None = None  # in the product
    overlap: bool | None = None
    cuda: bool | None = None  # a plain product takes the kernel in matmul/; forcing anything else rules that out
    cluster: str | None = None  # of that kernel's blocks: "2x2", or "1x1x2" to split the sum
    transposed: bool | None = None  # it computes the output's transpose, so its tiles' free side is the other


@dataclass(frozen=True)
class Work:
    """A product, by its extents."""

    batch: int
    rows: int
    columns: int
    inner: int
    outer: int  # how many times the inner sum is taken
    itemsize: int
    bytes: int  # of the operands and the output
    is_pointwise: bool
    looks_up: bool  # in the loop
    card: Card

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.rows * self.columns * self.inner * self.outer

    @property
    def has_large_tiles(self) -> bool:
        return self.itemsize == 2 and self.card.has_hoppers_shared_memory


@dataclass(frozen=True)
class Cut:
    """One way to cut the work into tiles."""

    rows: int
    columns: int
    depth: int
    row_tiles: int
    tiles: int
    steps: int
    left: Access
    right: Access
    output: Access

    @property
    def area(self) -> int:
        return self.rows * self.columns

    @property
    def is_by_engine(self) -> bool:
        return self.left.means == self.right.means == Means.ENGINE


@dataclass(frozen=True)
class Config:
    warps: int
    stages: int
    splits: int  # of the sum, each with a program and a partial result of its own
    resident: int  # programs on a multiprocessor
    persistent: bool  # a program takes many tiles, and loads for the next while it stores the last
    chunks: int  # that a tile is stored in, by columns, to spare shared memory and registers
    group: int  # rows of tiles that are taken together, to share operands in the L2 cache
    holds_left: bool  # a persistent program loads the left operand once
    registers: int | None  # for each thread, at most


def _either(forced: Value | None, ruled: Value) -> Value:
    return ruled if forced is None else forced


def _choices(forced: Value | None, ruled: list[Value]) -> list[Value]:
    return ruled if forced is None else [forced]


def should_repack(work: Work, reads: float, can_realign: bool, forced: Overrides) -> bool:
    """For an operand that pointers cannot load in vectors, each of whose elements `reads` tiles would load."""
    pays = reads > _MOST_READS_TO_REALIGN if can_realign else reads >= 2
    return _either(forced.repack, pays and work.flops >= _LEAST_FLOPS_TO_REPACK and not work.is_pointwise)


def repack_tile(inner: int, is_transposed: bool, looks_up: bool) -> tuple[int, int]:
    columns = min(max(next_power_of_2(inner), 8), 64 if is_transposed else 128)
    return min(4096 // columns, _MOST_LOOKUPS) if looks_up else 4096 // columns, columns


def engine_choices(work: Work, forced: Overrides) -> list[bool]:
    can = work.card.is_hopper_or_later and work.itemsize == 2 and not work.is_pointwise
    return _choices(forced.engine, [False, True]) if can else [False]


def box_choices(forced: Overrides) -> list[bool]:
    return _choices(forced.boxes, [True, False])


def overlaps_launches(card: Card, estimate: float, forced: Overrides) -> bool:
    """Whether a kernel is set up on the card while the one before it still runs.

    That saves a microsecond, but has made long products a tenth slower.
    """
    return card.is_hopper_or_later and _either(forced.overlap, estimate < _LONGEST_OVERLAPPED_NS)


def least_run(work: Work, forced: Overrides) -> int:
    """Of a box along its last letter. Short runs waste less of a tile, but are stored in parts of a sector."""
    summed = work.inner * work.outer
    return _either(forced.run, 4 if summed >= 4096 else 8 if summed >= 768 else 16)


def tile_shapes(work: Work, forced: Overrides) -> Iterator[tuple[int, int, int]]:
    """Rows, columns and depth."""
    if work.is_pointwise:
        depth = _either(forced.depth, min(next_power_of_2(work.inner), 256))
        yield _either(forced.rows, min(next_power_of_2(work.rows), 2048 // depth)), 1, depth
        return
    largest = _LARGEST_AREA if work.has_large_tiles else 128 * 128 if work.itemsize == 2 else 64 * 64
    for rows in reversed(_sides(work.rows, forced.rows)):  # a tie goes to the wider tile
        for columns in _sides(work.columns, forced.columns):
            is_thin = max(rows, columns) > (256 if work.has_large_tiles else 128) or (rows < 64 and columns > 128)
            if (rows * columns <= largest and not is_thin) or (forced.rows and forced.columns):
                yield rows, columns, _either(forced.depth, _depth(work, rows + columns))


def _sides(extent: int, forced: int | None) -> list[int]:
    return [forced] if forced else [side for side in _SIDES if side < 2 * extent or side == _SIDES[-1]]


def _depth(work: Work, breadth: int) -> int:
    """Deeper for small tiles, so that a step has enough to do, but not if that pads the sum by a tenth."""
    depth = 64 if breadth > 128 else 128 if breadth > 64 else 256
    if not work.has_large_tiles:
        depth = 32 if work.itemsize == 4 else depth // 2
    if work.looks_up:
        is_short = work.has_large_tiles and work.inner * work.outer <= _DEEPEST_HELD
        depth = _DEEPEST_HELD if is_short else min(depth, _MOST_LOOKUPS)
    while depth > 16 and cdiv(work.inner, depth) * depth > 1.1 * cdiv(work.inner, 16) * 16:
        depth //= 2
    return depth


def configs_for(work: Work, cut: Cut, forced: Overrides) -> Iterator[Config]:
    """With the sum whole, and split to fill the card; with a program for each tile, and with persistent ones."""
    filling = max(1, min(work.card.multiprocessors // cut.tiles, cut.steps // 2))
    for wanted in _choices(forced.splits, sorted({1, filling, *_splits_over_waves(work, cut)})):
        splits = cdiv(cut.steps, cdiv(cut.steps, wanted))  # so that none is empty
        waves = count_waves(work, cut, splits)
        may_persist = waves > 1 and (cut.is_by_engine or _can_hold_left(work, cut))
        persistences = _choices(forced.persistent, [False, True] if may_persist else [False])
        for persistent in persistences if splits == 1 else [False]:
            for resident in _choices(forced.resident, _residencies(work, cut, waves, persistent)):
                yield _config(work, cut, splits, persistent, resident, forced)


def _splits_over_waves(work: Work, cut: Cut) -> range:
    """Where tiles fill a little over half a wave, or a little over one, shorter programs would fill several."""
    is_few = work.card.multiprocessors // 3 < cut.tiles < 2 * work.card.multiprocessors
    return range(2, min(_MOST_SPLITS_OVER_WAVES, cut.steps // _FEWEST_STEPS_OVER_WAVES) + 1 if is_few else 0)


def count_waves(work: Work, cut: Cut, splits: int) -> int:
    return cdiv(cut.tiles * splits, work.card.multiprocessors)


def operand_sides(work: Work, cut: Cut) -> list[tuple[int, Access]]:
    """The left operand's and the right one's, across the depth."""
    return [(cut.rows, cut.left), (cut.rows if work.is_pointwise else cut.columns, cut.right)]


def _can_hold_left(work: Work, cut: Cut) -> bool:
    return work.batch == cut.row_tiles == cut.steps == 1 and cut.right.means == Means.REALIGNED != cut.left.means


def _residencies(work: Work, cut: Cut, waves: int, persistent: bool) -> list[int]:
    if cut.area >= _LARGEST_AREA or not work.has_large_tiles:
        return [1]
    most = 2 if cut.area >= 128 * 128 else 3 if cut.area > 64 * 64 else 4
    if cut.right.means == Means.REALIGNED and cut.columns * cut.depth > (8192 if most == 2 else 4096):
        return [1 if most == 2 else min(2, waves)]  # each thread holds over four pairs of vectors
    if not persistent:
        return [min(most, waves)]
    return [resident for resident in ([1, 2] if most == 2 else [most - 1]) if resident < waves] or [1]


def _config(work: Work, cut: Cut, splits: int, persistent: bool, resident: int, forced: Overrides) -> Config:
    # Pointers take more registers than 4 warps can spare beside 128 accumulators each.
    is_large = cut.area >= _LARGEST_AREA or (cut.area >= 128 * 128 and not (cut.is_by_engine and resident > 1))
    has_much_to_realign = cut.right.means == Means.REALIGNED and cut.columns * cut.depth > 4096 and cut.rows >= 128
    warps = _either(forced.warps, 8 if is_large or has_much_to_realign else 4)
    is_cramped = persistent or (cut.output.means == Means.POINTERS and cut.area >= _LARGEST_AREA)
    # Where warps lie side by side, halving the columns would take more shared memory than it spares.
    chunks = 2 if is_cramped and cut.columns >= 128 and cut.rows >= 16 * warps else 1
    stored_bytes = cut.area * work.itemsize // chunks if persistent else 0
    useful_stages = _MOST_STAGES if persistent else cdiv(cut.steps, splits) + 1
    stages = _either(forced.stages, _stages(work, cut, resident, stored_bytes, useful_stages))
    # In a single wave, neighbours should share the larger operand: their loads of it are then served together.
    shares_left = count_waves(work, cut, splits) == 1 and work.rows >= work.columns
    group = _either(forced.group, 1 if shares_left else min(16, 2048 // cut.rows))
    holds_left = persistent and _can_hold_left(work, cut)
    registers = min(255, 256 // (resident * warps) * 8) if cut.right.means == Means.REALIGNED else None
    return Config(
        warps, 1 if holds_left else stages, splits, resident, persistent, chunks, group, holds_left, registers
    )


def _stages(work: Work, cut: Cut, resident: int, stored_bytes: int, useful: int) -> int:
    if cut.left.means == Means.REALIGNED:
        return 1  # with more, Triton 3.6 refills the registers that a running product reads
    is_realigned = cut.right.means == Means.REALIGNED  # it is fetched into registers, and has one buffer
    left, right = (side * cut.depth * work.itemsize for side, _ in operand_sides(work, cut))
    stage_bytes = left if is_realigned else left + right
    room = (work.card.shared_memory_bytes + _BYTES_BETWEEN_PROGRAMS) // resident - _BYTES_BETWEEN_PROGRAMS
    room -= _RESERVED_BYTES + stored_bytes + (right if is_realigned else 0)
    room -= 2 * stage_bytes if work.itemsize == 4 else 0  # the two parts of each number
    stages = max(2, min(room // stage_bytes, useful, _MOST_STAGES if work.has_large_tiles else 4))
    return 2 * stages - 1 if work.looks_up and not is_realigned else stages  # Triton gives half of them to the tables
