"""Each schedule's tiles. They follow rules, so that a first call compiles only what it runs.

`benchmarks/tuning/sparse.toml` times the alternatives.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from farm_kernels.launching import Card, cdiv, next_power_of_2
from farm_kernels.sparse.layout import RUN, Layout


class Work(NamedTuple):
    """What matters of the [B, N, K] operand, whose rows the entries pick."""

    batches: int
    width: int
    itemsize: int
    is_transposed: bool  # N is its contiguous axis
    is_aligned: bool  # else Triton loads its elements singly, and their addresses take many registers
    card: Card

    @property
    def row_bytes(self) -> int:
        return self.width * self.itemsize


@dataclass(frozen=True)
class Gather:
    slots: int
    width: int  # features that a slot loads at once, 16 bytes to a lane
    warps: int
    chunks: int = 1  # of that width, that make SpMM's slice
    team: int = 1  # slots that share a row
    unroll: int = 1  # entries that a slot has in flight
    sharers: int = 0  # SpMM's programs on one slice of one batch; 0 is one for each block of rows
    registers: int | None = None  # with no limit given, ptxas saves them by issuing loads a few at a time


@dataclass(frozen=True)
class Product:
    rows: int
    columns: int
    depth: int
    split: str | None  # of fp32 operands
    warps: int
    stages: int
    flipped: bool = False  # see products.py; SpMM never is


@dataclass(frozen=True)
class Softmax:
    rows: int
    lanes: int  # that share a row
    chunks: int  # entries that a lane holds
    warps: int


def work_of(operand: torch.Tensor, card: Card) -> Work:
    is_transposed = operand.stride(1) == 1 and operand.stride(2) != 1
    is_aligned = operand.shape[2] % 16 == 0 and all(stride == 1 or stride % 16 == 0 for stride in operand.stride())
    return Work(operand.shape[0], operand.shape[2], operand.itemsize, is_transposed, is_aligned, card)


# What a pattern settles, before the batch and the width are known.

TILE_SHAPES = _NARROW, _WIDE = (64, 64), (64, 128)  # a Hopper product needs 64 rows


def longest_short_row(entries: int, rows: int) -> int:
    """At most what a warp's registers hold for the softmax."""
    return min(2048, max(64, 4 * entries // max(1, rows)))


def tile_shape(counts: dict[tuple[int, int], int]) -> tuple[int, int]:
    """Wide tiles load and split less for each cell, if they are many enough and cover few more cells."""
    return _WIDE if counts[_WIDE] >= 64 and 2 * counts[_WIDE] <= 1.2 * counts[_NARROW] else _NARROW


def most_tiles_in_a_piece(tiles: int, strips: int) -> int:
    return max(4, 2 * cdiv(tiles, max(1, strips)))


def tiles_earn_their_memory(layout: Layout) -> bool:
    """They take a byte for four cells, so this allows 16 bytes for an entry, or 64 KiB in all."""
    return layout.tiles * layout.tile_rows * layout.tile_columns <= max(64 * layout.entries, 2**18)


# Gathers.

_LINE_BYTES = 128
_LANE_BYTES = 16
_WARP_BYTES = 32 * _LANE_BYTES
_THREADS = 512  # for each multiprocessor; sharing rows to get more costs more than it gains
_L2_ROOM_BYTES = 24 * 2**20
_FULL = 0.9  # of the multiprocessors


def gather(work: Work, warps: int, line_bytes: int = _LINE_BYTES, **others: int) -> Gather:
    """With one slot for each group of lanes that loads a line, which lets indices be loaded where they are used."""
    line_bytes = min(line_bytes, max(2 * _LANE_BYTES, next_power_of_2(work.row_bytes)))
    config = Gather(32 * warps * _LANE_BYTES // line_bytes, line_bytes // work.itemsize, warps, **others)
    return config if work.is_aligned else replace(config, unroll=cdiv(config.unroll, 4), registers=None)


def sddmm_entries(work: Work) -> Gather:
    return gather(work, warps=4, registers=80)


def sddmm_rows(layout: Layout, work: Work) -> Gather:
    unroll = max(1, min(4, 16 // cdiv(work.row_bytes, _LINE_BYTES)))  # about 16 loads in flight
    config = gather(work, warps=4, unroll=unroll, registers=128 if work.width <= 512 else 168)
    return replace(config, team=max(4, _team(layout, work, config, work.batches)))


def spmm_rows(layout: Layout, work: Work) -> Gather:
    """Wide slices spare loads of indices and values. Narrow ones spread a long row over more multiprocessors."""
    line_bytes = min(_LINE_BYTES if is_uneven(layout, work) else _WARP_BYTES, next_power_of_2(work.row_bytes) // 2)
    chunks = 2 if work.is_aligned and line_bytes >= _LINE_BYTES else 1
    unroll = 4 if work.itemsize == 4 or chunks == 1 else 2  # 16-bit lanes have twice the sums to hold
    config = gather(work, 32, max(_LINE_BYTES, line_bytes), chunks=chunks, unroll=unroll, registers=64)
    slices, multiprocessors = work.batches * cdiv(work.width, config.width * chunks), work.card.multiprocessors
    team = _team(layout, work, config, slices)
    if not layout.long_rows and slices * layout.rows * team < multiprocessors * config.slots:
        return replace(config, warps=8, slots=config.slots // 4, team=min(team, config.slots // 4), registers=128)
    # Programs that stay on one slice find more of it in L1, but then every slice is in L2 at once.
    sharers = multiprocessors // slices
    fits = work.batches * layout.columns * work.row_bytes <= _L2_ROOM_BYTES
    stays = fits and not layout.long_rows and sharers * slices >= _FULL * multiprocessors
    return replace(config, team=team, sharers=sharers if stays else 0)


def _team(layout: Layout, work: Work, config: Gather, copies: int) -> int:
    """Rows are shared while the card has threads to spare and a row has entries for them."""
    lanes = 32 * config.warps // config.slots
    spare = work.card.multiprocessors * _THREADS // (lanes * copies * layout.rows)
    useful = next_power_of_2(cdiv(layout.longest_short_row, config.unroll))
    return min(config.slots, useful, next_power_of_2(spare + 1) // 2 or 1)


def is_uneven(layout: Layout, work: Work) -> bool:
    """Whether one row is over half of a multiprocessor's share of the entries."""
    return layout.long_rows > 0 and 2 * layout.longest_row * work.card.multiprocessors > work.batches * layout.entries


def softmax(layout: Layout) -> Softmax:
    length = next_power_of_2(layout.longest_short_row)
    lanes = min(32, max(4, length // 2))
    return Softmax(rows=128 // lanes, lanes=lanes, chunks=cdiv(length, lanes), warps=4)


# Tensor cores. fp32 programs are small, so that one splits its operands while another on the multiprocessor multiplies.


def sddmm_tiles(layout: Layout, work: Work) -> Product:
    return _product(layout.tile_rows, layout.tile_columns, work)


def dense_product(rows: int, columns: int, work: Work) -> Product:
    if work.batches * cdiv(rows, 128) * cdiv(columns, 128) < work.card.multiprocessors:
        return _product(64, 64, work)
    return _product(64 if work.itemsize == 4 else 128, 128, work)


def _product(rows: int, columns: int, work: Work) -> Product:
    if work.itemsize == 2:
        return Product(rows, columns, 64 if work.width > 32 else 32, None, warps=rows // 16, stages=3)
    # Older cards hold both operands' parts in registers.
    warps = 4 if work.is_aligned and work.card.is_hopper_or_later else columns // 16
    return Product(rows, columns, 32, "tf32x3", warps, stages=3, flipped=True)


def spmm_tiles(layout: Layout, work: Work) -> Product:
    strips = work.batches * layout.pieces.shape[0]
    filling = [side for side in (128, 64) if strips * cdiv(work.width, side) >= _FULL * work.card.multiprocessors]
    columns = min(max(filling, default=32 if work.itemsize == 4 else 64), max(32, next_power_of_2(work.width)))
    # Values are found through runs, and each of the two loads gets half of the stages.
    if work.itemsize == 2:
        return Product(layout.tile_rows, columns, RUN, None, warps=4, stages=5)
    # `dense` does not lie along the depth, as TF32 must, and turning it takes longer than the products.
    warps = 4 if work.card.is_hopper_or_later else max(4, columns // 16)
    return Product(layout.tile_rows, columns, RUN, "bf16x6", warps, stages=5)
