"""The tiles of matmul.cu.

Triton's tiles are powers of two, so on many layers' shapes their last wave leaves much of the card idle.
"""

import enum
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from farm_kernels.cuda.hopper import BARRIER_BYTES, LINE_BYTES
from farm_kernels.einsum.configs import Overrides
from farm_kernels.launching import Card, cdiv

DEPTH = 64  # of a step

# By a tile's rows: its warpgroups, and the most columns whose sums they have registers for.
_HEIGHTS = {128: (2, 256), 192: (3, 192), 256: (2, 192)}
_FEWEST_COLUMNS = 64
_MOST_STAGES = 8


class Pairing(enum.Enum):
    """What two blocks do together, as a cluster."""

    NONE = "none"
    SHARES_LEFT = "left"  # their tiles lie side by side, and each operand's tile that both need is loaded once
    SHARES_RIGHT = "right"  # one lies over the other
    SPLITS_SUM = "sum"  # they have one tile, and half of its steps each


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    depth: int
    left_is_transposed: bool  # its memory runs along the rows, and not along the depth
    right_is_transposed: bool  # along the columns
    output_is_transposed: bool = False  # along the rows

    def transposed(self) -> "Shape":
        """Of the same product, with the operands swapped."""
        layouts = self.right_is_transposed, self.left_is_transposed, not self.output_is_transposed
        return Shape(self.columns, self.rows, self.depth, *layouts)

    @property
    def steps(self) -> int:
        return cdiv(self.depth, DEPTH)


@dataclass(frozen=True)
class Config:
    rows: int
    columns: int
    pairing: Pairing
    warpgroups: int  # that multiply
    stages: int
    stage_bytes: int
    chunk_columns: int  # a warp stores 16 rows of this many at a time
    chunks: int  # that it may have waiting for the engine

    @property
    def cluster(self) -> int:
        return 1 if self.pairing == Pairing.NONE else 2

    @property
    def threads(self) -> int:
        return 128 * (self.warpgroups + 1)

    @property
    def shared_bytes(self) -> int:
        chunk_bytes = 16 * 2 * self.chunk_columns
        return self.stages * (self.stage_bytes + BARRIER_BYTES) + 4 * self.warpgroups * self.chunks * chunk_bytes

    @property
    def cluster_rows(self) -> int:
        return self.rows * (2 if self.pairing == Pairing.SHARES_RIGHT else 1)

    def places(self, shape: Shape) -> tuple[int, int]:
        """Of a cluster's tiles, down and across."""
        width = self.columns * (2 if self.pairing == Pairing.SHARES_LEFT else 1)
        return cdiv(shape.rows, self.cluster_rows), cdiv(shape.columns, width)

    def blocks(self, shape: Shape, card: Card) -> int:
        places = math.prod(self.places(shape))
        if self.pairing == Pairing.SPLITS_SUM:
            return 2 * places
        return min(places, card.multiprocessors // self.cluster) * self.cluster


def configs_for(shape: Shape, card: Card, forced: Overrides) -> Iterator[Config]:
    pairings = [Pairing(forced.pairing)] if forced.pairing else list(Pairing)
    unit = 32 if shape.right_is_transposed else 16  # shorter lines would slow the engine
    for rows, pairing in itertools.product([forced.rows] if forced.rows else _HEIGHTS, pairings):
        if pairing != Pairing.SPLITS_SUM or (shape.steps > 1 and not shape.output_is_transposed):
            for columns in range(_FEWEST_COLUMNS, _HEIGHTS[rows][1] + 1, unit):
                if forced.columns in (None, columns):
                    yield _config(shape, card, rows, columns, pairing, forced)


def _config(shape: Shape, card: Card, rows: int, columns: int, pairing: Pairing, forced: Overrides) -> Config:
    """Stages get the shared memory first, and chunks what is left."""
    warpgroups, chunk_columns = _HEIGHTS[rows][0], math.gcd(columns, 64)
    stage_bytes = (rows + columns) * LINE_BYTES
    column_bytes = 64 * warpgroups * 2  # of every warp's chunks
    stages = forced.stages or min(
        _MOST_STAGES, (card.shared_memory_bytes - 64 * column_bytes) // (stage_bytes + BARRIER_BYTES)
    )
    room = card.shared_memory_bytes - stages * (stage_bytes + BARRIER_BYTES)
    chunks = min(room // column_bytes, columns * rows // (64 * warpgroups)) // chunk_columns
    return Config(rows, columns, pairing, warpgroups, stages, stage_bytes, chunk_columns, chunks)


def group_for(config: Config, forced: Overrides) -> int:
    return forced.group or 2048 // config.cluster_rows
