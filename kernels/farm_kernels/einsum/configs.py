"""Every choice of tile and path. They are made by rule, so that a first call compiles only what it runs.

The rule lists the tiles that fit, and takes the one that a rough model of an H100 finds quickest.
benchmarks/tuning/einsum.toml times the alternatives.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from farm_kernels.einsum.tiles import Means
from farm_kernels.launching import Card, cdiv, next_power_of_2

Value = TypeVar("Value")

# For one multiprocessor, in a nanosecond.
_FLOPS = 5800
_LOADED_BYTES = 70
_STORED_BYTES = 60
# For the card.
_MEMORY_BYTES = 2800

_SHORTEST_STEP_NS = 120
_PIPELINE_FILL_NS = 1000
_REDUCTION_NS = 2000
_SLOWDOWN = {Means.ENGINE: 1.0, Means.VECTORS: 1.1, Means.POINTERS: 2.0, Means.REALIGNED: 1.3}
_SLOWDOWN_UNDER_64_ROWS = 1.4  # too few for a warpgroup's product

_LEAST_FLOPS_TO_REPACK = 2**27
_MOST_READS_TO_REALIGN = 2
# Below both, fetching descriptors takes longer than they save.
_LEAST_ENGINE_FLOPS = 2**30
_LEAST_ENGINE_BYTES = 2**24

# With fewer than a program has threads, each thread loads the entries that it needs, and none pass through memory.
_MOST_LOOKUPS = 64
_SIDES = (256, 128, 64, 32, 16)
_LARGEST_AREA = 128 * 256  # 128 accumulators for each thread of 8 warps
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
    tiles: int
    steps: int
    left: Means
    right: Means
    output: Means


@dataclass(frozen=True)
class Config:
    warps: int
    stages: int
    splits: int  # of the sum, each with a program and a partial result of its own
    resident: int  # programs on a multiprocessor
    persistent: bool  # a program takes many tiles, and loads for the next while it stores the last
    chunks: int  # that a tile is stored in, by columns, to spare shared memory and registers
    group: int  # rows of tiles that are taken together, to share operands in the L2 cache


def _either(forced: Value | None, ruled: Value) -> Value:
    return ruled if forced is None else forced


def should_repack(work: Work, reads: float, can_realign: bool, forced: Overrides) -> bool:
    """For an operand that pointers cannot load in vectors, each of whose elements `reads` tiles would load."""
    pays = reads > _MOST_READS_TO_REALIGN if can_realign else reads >= 2
    return _either(forced.repack, pays and work.flops >= _LEAST_FLOPS_TO_REPACK and not work.is_pointwise)


def repack_tile(inner: int, is_transposed: bool, looks_up: bool) -> tuple[int, int]:
    columns = min(max(next_power_of_2(inner), 8), 64 if is_transposed else 128)
    return min(4096 // columns, _MOST_LOOKUPS) if looks_up else 4096 // columns, columns


def uses_engine(work: Work, forced: Overrides) -> bool:
    pays = work.flops >= _LEAST_ENGINE_FLOPS or work.bytes >= _LEAST_ENGINE_BYTES
    can = work.card.is_hopper_or_later and work.itemsize == 2 and not work.is_pointwise
    return can and _either(forced.engine, pays)


def overlaps_launches(card: Card, forced: Overrides) -> bool:
    """Whether a kernel is set up on the card while the one before it still runs."""
    return card.is_hopper_or_later and _either(forced.overlap, True)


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
        depth = min(depth, _MOST_LOOKUPS)
    while depth > 16 and cdiv(work.inner, depth) * depth > 1.1 * cdiv(work.inner, 16) * 16:
        depth //= 2
    return depth


def configs_for(work: Work, cut: Cut, forced: Overrides) -> Iterator[Config]:
    """With the sum whole, and split to fill the card."""
    filling = max(1, min(work.card.multiprocessors // cut.tiles, cut.steps // 2))
    for wanted in [forced.splits] if forced.splits else sorted({1, filling}):
        yield _config(work, cut, cdiv(cut.steps, cdiv(cut.steps, wanted)), forced)  # so that none is empty


def _config(work: Work, cut: Cut, splits: int, forced: Overrides) -> Config:
    area, steps = cut.rows * cut.columns, cdiv(cut.steps, splits)
    waves = cdiv(cut.tiles * splits, work.card.multiprocessors)
    most_resident = 1 if area >= _LARGEST_AREA or not work.has_large_tiles else 2 if area > 64 * 64 else 3
    resident = _either(forced.resident, min(most_resident, waves))
    is_by_engine = cut.left == cut.right == Means.ENGINE
    # Pointers take more registers than 4 warps can spare beside 128 accumulators each.
    is_large = area >= _LARGEST_AREA or (area >= 128 * 128 and not (is_by_engine and resident > 1))
    warps = _either(forced.warps, 8 if is_large else 4)
    # Long tiles that share a multiprocessor are better dealt out by the card, which evens their load.
    persists = is_by_engine and waves > resident and steps > 1 and (resident == 1 or steps <= 8)
    persistent = splits == 1 and _either(forced.persistent, persists)
    is_cramped = persistent or (cut.output == Means.POINTERS and area >= _LARGEST_AREA)
    chunks = 2 if is_cramped and cut.columns >= 128 else 1

    room = (work.card.shared_memory_bytes + _BYTES_BETWEEN_PROGRAMS) // resident - _BYTES_BETWEEN_PROGRAMS
    room -= _RESERVED_BYTES + _staging_bytes(work, cut) + (area * work.itemsize // chunks if persistent else 0)
    most_stages = 6 if work.has_large_tiles else 4
    stages = max(2, min(room // _step_bytes(work, cut), most_stages if persistent else min(most_stages, steps + 1)))
    if work.looks_up:
        stages = 2 * stages - 1  # Triton gives half of them to the tables
    group = _either(forced.group, min(16, 2048 // cut.rows))
    return Config(warps, _either(forced.stages, stages), splits, resident, persistent, chunks, group)


def _step_bytes(work: Work, cut: Cut) -> int:
    sides = (cut.rows, cut.left), (cut.rows if work.is_pointwise else cut.columns, cut.right)
    return sum(side * (2 if means == Means.REALIGNED else 1) for side, means in sides) * cut.depth * work.itemsize


def _staging_bytes(work: Work, cut: Cut) -> int:
    """For operands that pass through registers on their way to the tensor cores."""
    if work.itemsize == 4:
        return 2 * _step_bytes(work, cut)  # the two parts of each number
    sides = (cut.rows, cut.left), (cut.columns, cut.right)
    return sum(side for side, means in sides if means == Means.REALIGNED) * cut.depth * work.itemsize


def estimate_ns(work: Work, cut: Cut, config: Config) -> float:
    area = cut.rows * cut.columns
    step = max(2 * area * cut.depth / _FLOPS, _step_bytes(work, cut) / _LOADED_BYTES, _SHORTEST_STEP_NS)
    step *= max(_SLOWDOWN[cut.left], _SLOWDOWN[cut.right]) * (_SLOWDOWN_UNDER_64_ROWS if cut.rows < 64 else 1)
    summing = cdiv(cut.steps, config.splits) * step
    storing = area * (4 if config.splits > 1 else work.itemsize) / _STORED_BYTES
    waves = cdiv(cut.tiles * config.splits, work.card.multiprocessors)
    # Programs that share a multiprocessor hide each other's starts and ends.
    busy = waves * (max(summing, storing) + min(summing, storing) / config.resident)
    fill = _PIPELINE_FILL_NS * (2 if work.looks_up else 1)  # the first tiles wait for their tables
    busy += fill * (1 if config.persistent else max(1, waves / config.resident**2))
    memory = work.bytes / _MEMORY_BYTES
    partial_bytes = 4 * config.splits * work.batch * work.rows * work.columns
    reduction = _REDUCTION_NS + partial_bytes / _MEMORY_BYTES if config.splits > 1 else 0
    return max(busy, memory) + min(busy, memory) / 4 + reduction
