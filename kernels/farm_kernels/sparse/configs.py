"""Tile sizes, and the choice among schedules. They follow rules, so that a first call compiles only what it runs.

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


@dataclass(frozen=True)
class Gather:
    slots: int
    width: int  # features that a slot loads at once, 16 bytes to a lane
    warps: int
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
    flipped: bool = False  # see products.py
    along_runs: bool = True  # SpMM's warps fetch values along a row, which coalesces, or else down the rows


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
_THREADS = 1024  # that a multiprocessor holds, at 64 registers each


def gather(work: Work, warps: int, line_bytes: int = _LINE_BYTES, **others: int) -> Gather:
    """With one slot for each group of lanes that loads a line, which lets indices be loaded where they are used."""
    line_bytes = min(line_bytes, max(2 * _LANE_BYTES, next_power_of_2(work.width * work.itemsize)))
    config = Gather(32 * warps * _LANE_BYTES // line_bytes, line_bytes // work.itemsize, warps, **others)
    return config if work.is_aligned else replace(config, unroll=cdiv(config.unroll, 4), registers=None)


def sddmm_entries(work: Work) -> Gather:
    return gather(work, warps=4, registers=80)


def sddmm_rows(layout: Layout, work: Work) -> Gather:
    unroll = max(1, min(4, 8 // cdiv(work.width * work.itemsize, _LINE_BYTES)))  # about eight loads in flight
    return gather(work, warps=4, unroll=unroll, team=_team(layout, work, work.batches, unroll, most=16), registers=96)


def spmm_rows(layout: Layout, work: Work) -> Gather:
    slices = work.batches * cdiv(work.width * work.itemsize, _LINE_BYTES)
    sharers = max(1, work.card.multiprocessors // slices)
    is_resident = _slice_stays_in_l1(layout, work, sharers)
    team = _team(layout, work, slices, unroll=4, most=4 if is_resident else 32)
    unroll = 8 if work.itemsize == 4 and layout.entries >= 6 * team * layout.rows else 4
    if is_resident:
        return gather(work, warps=32, team=team, unroll=unroll, sharers=sharers, registers=64)
    return gather(work, warps=8, team=team, unroll=unroll, registers=80 if unroll == 8 else 64)


def _team(layout: Layout, work: Work, copies: int, unroll: int, most: int) -> int:
    """Rows are shared while the card has threads to spare and a row has entries for them."""
    spare = work.card.multiprocessors * _THREADS * _LANE_BYTES // (_LINE_BYTES * copies * layout.rows)
    useful = next_power_of_2(cdiv(layout.longest_short_row, unroll))
    return min(most, useful, next_power_of_2(spare + 1) // 2 or 1)


def _slice_stays_in_l1(layout: Layout, work: Work, sharers: int) -> bool:
    """Whether one program should have a multiprocessor, and fetch a line of each dense row only once from L2."""
    fits = layout.columns * _LINE_BYTES <= 0.75 * work.card.shared_memory_bytes  # the two are one memory
    is_reused = layout.entries >= 2 * sharers * layout.columns
    keeps_slots_busy = layout.rows >= max(32 * sharers, 128 * layout.long_rows)
    return work.is_aligned and fits and is_reused and keeps_slots_busy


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
    programs = work.batches * layout.pieces.shape[0] * cdiv(work.width, 128)
    columns = min(128 if programs >= work.card.multiprocessors else 64, max(32, next_power_of_2(work.width)))
    # Values are found through runs, and each of the two loads gets half of the stages.
    if work.itemsize == 2:
        return Product(layout.tile_rows, columns, RUN, None, warps=4, stages=5)
    warps = 4 if work.card.is_hopper_or_later else max(4, columns // 16)
    return Product(layout.tile_rows, columns, RUN, "tf32x3", warps, stages=5, flipped=columns >= 64)


# The default schedule is the one with the least estimated time. Rates are one Hopper multiprocessor's in a
# microsecond, estimated from the card's specification.

_L2_BYTES = 34e3
_L1_BYTES = 110e3
_TILE_FLOPS = {4: 0.65e6, 2: 2e6}  # by the operands' item size
_SDDMM_STEP_US, _SPMM_STEP_US = 0.45, 0.7  # a program of tiles that runs alone, for 32 of the depth
_GATHER_STEP_US = 0.35  # one dependent load
_TILE_ENDS_US = 0.6  # that tiles take to start and finish, beyond a gather's
_LAUNCH_US = 2.0


def sddmm_schedule(layout: Layout, work: Work) -> str:
    gathers_us = _fetching_us(layout, work, _L2_BYTES) + _transposing_us(layout, work)
    if layout.runs.numel() and _tiles_us(layout, work, cdiv(work.width, RUN), _SDDMM_STEP_US) < gathers_us:
        return "tiles"
    # Keeping a's row in registers pays for one more dependent load only if the row has many entries.
    return "rows" if layout.entries >= 32 * layout.rows and not layout.long_rows else "entries"


def spmm_schedule(layout: Layout, work: Work) -> str:
    if not layout.runs.numel():
        return "rows"
    config = spmm_rows(layout, work)
    steps = max(layout.longest_short_row / config.team, layout.longest_row / config.slots) / config.unroll
    fetching_us = _fetching_us(layout, work, _L1_BYTES if config.sharers else _L2_BYTES)
    rows_us = max(fetching_us, steps * _GATHER_STEP_US) + _transposing_us(layout, work)
    tiles_us = _tiles_us(layout, work, layout.longest_piece * layout.tile_columns // RUN, _SPMM_STEP_US)
    return "tiles" if tiles_us + (_LAUNCH_US if layout.partial_sums else 0) < rows_us else "rows"


def _fetching_us(layout: Layout, work: Work, rate: float) -> float:
    return work.batches * layout.entries * max(32, work.width * work.itemsize) / (rate * work.card.multiprocessors)


def _transposing_us(layout: Layout, work: Work) -> float:
    moved = 2 * work.batches * layout.columns * work.width * work.itemsize
    return _LAUNCH_US + moved / (_L2_BYTES * work.card.multiprocessors) if work.is_transposed else 0


def _tiles_us(layout: Layout, work: Work, steps: int, step_us: float) -> float:
    flops = 2 * work.batches * layout.tiles * layout.tile_rows * layout.tile_columns * max(RUN, work.width)
    rate = _TILE_FLOPS[work.itemsize] * work.card.multiprocessors / (1 if work.card.is_hopper_or_later else 3)
    return max(flops / rate, steps * step_us) + _TILE_ENDS_US
