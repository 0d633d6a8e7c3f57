"""The tiles of matmul.cu.

Triton's tiles are powers of two, so on many layers' shapes their last wave leaves much of the card idle.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from farm_kernels.cuda import nvrtc
from farm_kernels.cuda.hopper import BARRIER_BYTES, LINE_BYTES
from farm_kernels.einsum.configs import Overrides
from farm_kernels.launching import Card, cdiv

DEPTH = 64  # of a step

# By a tile's rows: its warpgroups, and the most columns whose sums they have registers for.
_HEIGHTS = {128: (2, 256), 192: (3, 192), 256: (2, 192)}
_FEWEST_COLUMNS = 64
_MOST_STAGES = 8


class Cluster(NamedTuple):
    """Blocks that run together. What several of their tiles need of an operand is loaded once."""

    down: int
    across: int
    parts: int = 1  # with two, each tile has two blocks, which take half of its steps each

    @property
    def size(self) -> int:
        return self.down * self.across * self.parts

    @property
    def name(self) -> str:
        return f"{self.down}x{self.across}" + "x2" * (self.parts - 1)


# Larger ones, and those of three, leave more multiprocessors idle than they gain.
CLUSTERS = [Cluster(*sides) for sides in ((1, 1), (1, 2), (2, 1), (2, 2), (1, 4), (4, 1), (1, 1, 2))]


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    depth: int
    left_is_transposed: bool  # its memory runs along the rows, and not along the depth
    right_is_transposed: bool  # along the columns
    output_is_transposed: bool = False  # along the rows
    terms: int = 1  # products of this shape that are added up

    def transposed(self) -> "Shape":
        """Of the same product, with the operands swapped."""
        layouts = self.right_is_transposed, self.left_is_transposed, not self.output_is_transposed
        return Shape(self.columns, self.rows, self.depth, *layouts, self.terms)

    @property
    def steps(self) -> int:
        return self.terms * cdiv(self.depth, DEPTH)


@dataclass(frozen=True)
class Config:
    rows: int
    columns: int
    cluster: Cluster
    warpgroups: int  # that multiply
    stages: int
    stage_bytes: int
    chunk_columns: int  # a warp stores 16 rows of this many at a time
    chunks: int  # that it may have waiting for the engine

    @property
    def threads(self) -> int:
        return 128 * (self.warpgroups + 1)

    @property
    def shared_bytes(self) -> int:
        chunk_bytes = 16 * 2 * self.chunk_columns
        return self.stages * (self.stage_bytes + BARRIER_BYTES) + 4 * self.warpgroups * self.chunks * chunk_bytes

    def places(self, shape: Shape) -> tuple[int, int]:
        """Of a cluster's tiles, down and across."""
        return cdiv(shape.rows, self.rows * self.cluster.down), cdiv(shape.columns, self.columns * self.cluster.across)

    def blocks(self, shape: Shape, card: Card) -> int:
        places = math.prod(self.places(shape))
        return (places if self.cluster.parts > 1 else min(places, room_for(self.cluster, card))) * self.cluster.size


def room_for(cluster: Cluster, card: Card) -> int:
    """How many run at once. Each lies within one group of multiprocessors, and cards of one kind differ in those."""
    room = card.multiprocessors // cluster.size
    return room if cluster.size <= 2 else max(1, min(room, nvrtc.clusters_at_once(cluster.size)))


def configs_for(shape: Shape, card: Card, forced: Overrides) -> Iterator[Config]:
    clusters = [one for one in CLUSTERS if forced.cluster in (None, one.name)]
    unit = 32 if shape.right_is_transposed else 16  # shorter lines would slow the engine
    for rows, cluster in itertools.product([one for one in _HEIGHTS if forced.rows in (None, one)], clusters):
        if cluster.parts == 1 or (shape.steps > 1 and not shape.output_is_transposed):
            for columns in range(_FEWEST_COLUMNS, _HEIGHTS[rows][1] + 1, unit):
                if forced.columns in (None, columns):
                    config = _config(shape, card, rows, columns, cluster, forced)
                    if config.stages >= 2 and config.chunks >= 1:  # with one stage, it would wait for itself
                        yield config


def _config(shape: Shape, card: Card, rows: int, columns: int, cluster: Cluster, forced: Overrides) -> Config:
    """Stages get the shared memory first, and chunks what is left."""
    warpgroups, chunk_columns = _HEIGHTS[rows][0], math.gcd(columns, 64)
    stage_bytes = (rows + columns) * LINE_BYTES
    column_bytes = 64 * warpgroups * 2  # of every warp's chunks
    stages = forced.stages or min(
        _MOST_STAGES, (card.shared_memory_bytes - 64 * column_bytes) // (stage_bytes + BARRIER_BYTES)
    )
    room = card.shared_memory_bytes - stages * (stage_bytes + BARRIER_BYTES)
    chunks = min(room // column_bytes, columns * rows // (64 * warpgroups)) // chunk_columns
    return Config(rows, columns, cluster, warpgroups, stages, stage_bytes, chunk_columns, chunks)


def group_for(shape: Shape, config: Config, card: Card, forced: Overrides) -> int:
    """In a single wave, clusters that are wide load sooner if they are taken row by row."""
    is_one_wave = math.prod(config.places(shape)) <= room_for(config.cluster, card)
    is_by_rows = is_one_wave and config.cluster.across > config.cluster.down
    return forced.group or (1 if is_by_rows else 2048 // (config.rows * config.cluster.down))
