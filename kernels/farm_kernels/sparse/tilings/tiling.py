"""A pattern, or its transpose, as attention reads it: full tiles, tiles with a mask, and scattered entries."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from farm_kernels.launching import cdiv

SIDE = 64  # a tile's width, which one word of bits spans; its height is one or two of these
_TENSORS = 5
_WORTH_TALL_TILES = 1.1  # times the area of square ones
_WORTH_A_LOOP = 0.5  # the share of full tiles; fewer are masked too, which spares a program one pipeline's start


class Tiling(NamedTuple):
    # A strip is a row of tiles: its first row, then the first and end of its masked tiles and of its full ones.
    strips: Tensor  # [·, 5], the longest first; empty if there are no tiles
    tile_columns: Tensor  # the first of each: all masked tiles, all full ones, and a spare for reading ahead
    bits: Tensor  # [masked tiles, 2, height]: the low and the high half of each row's cells
    spans: Tensor  # [·, 3]: a row, its first scattered entry and its end, the longest first; every row if no tiles
    entry_columns: Tensor
    height: int
    entries: int  # in all


class Tiles(NamedTuple):
    """Square ones. Each place is a tile's row and column, counted in tiles."""

    full: Tensor  # [·, 2]; no cell of one lies past the last column, though some may lie past the last row
    masked: Tensor  # [·, 2]
    bits: Tensor  # [masked, SIDE], of int64


def flatten(tiling: Tiling) -> tuple[list[Any], list[Any]]:
    """As a torch operator can take it. `unflatten` undoes it."""
    return list(tiling[:_TENSORS]), list(tiling[_TENSORS:])


def unflatten(tensors: list[Tensor], numbers: list[int]) -> Tiling:
    return Tiling._make((*tensors, *numbers))


def assemble(tiles: Tiles, shape: tuple[int, int], spans: Tensor, entry_columns: Tensor, entries: int) -> Tiling:
    places, across = torch.cat((tiles.masked, tiles.full)), cdiv(shape[1], SIDE)
    tall = len((places[:, 0] // 2 * across + places[:, 1]).unique())
    halves = 2 if 2 * tall <= _WORTH_TALL_TILES * len(places) else 1
    cells, tile_of = (places[:, 0] // halves * across + places[:, 1]).unique(return_inverse=True)
    strip, of_masked, of_full = cells // max(across, 1), tile_of[: len(tiles.masked)], tile_of[len(tiles.masked) :]
    is_full = of_full.bincount(minlength=len(cells)) == (cdiv(shape[0], SIDE) - strip * halves).clamp(max=halves)
    is_full &= is_full.sum() >= _WORTH_A_LOOP * len(cells)

    order, masked = is_full.argsort(stable=True), int((~is_full).sum())
    rank = order.argsort()
    bits = cells.new_zeros(masked, halves, SIDE)
    bits[rank[of_masked], tiles.masked[:, 0] % halves] = tiles.bits
    is_in_masked = ~is_full[of_full]
    bits[rank[of_full[is_in_masked]], tiles.full[is_in_masked, 0] % halves] = -1
    words = bits.view(masked, halves * SIDE, 1).view(torch.int32).mT.contiguous()
    columns = torch.cat((cells[order] % max(across, 1) * SIDE, cells.new_zeros(1))).int()
    strips = _strips(strip, is_full, cdiv(shape[0], halves * SIDE) if len(cells) else 0, halves * SIDE)
    return Tiling(strips, columns, words, spans, entry_columns, halves * SIDE, entries)


def tiled_entries(tiling: Tiling, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The rows and columns of the cells in its tiles, in row-major order."""
    found = [tiling.strips.new_empty(0, 2, dtype=torch.int64)]
    shifts = torch.arange(SIDE // 2, device=tiling.bits.device, dtype=torch.int32)
    for row, first_masked, end_masked, first_full, end_full in sorted(tiling.strips.tolist()):
        masked = (tiling.bits[first_masked:end_masked, :, :, None] >> shifts & 1).bool().permute(2, 0, 1, 3).flatten(2)
        cells = torch.cat((masked, masked.new_ones(tiling.height, end_full - first_full, SIDE)), 1)
        starts = torch.cat((tiling.tile_columns[first_masked:end_masked], tiling.tile_columns[first_full:end_full]))
        starts, order = starts.sort()
        down, tile, across = cells[: shape[0] - row, order].nonzero().unbind(1)
        found.append(torch.stack((row + down, starts[tile] + across), 1))
    rows, columns = torch.cat(found).unbind(1)
    return rows, columns


def _strips(strip: Tensor, is_full: Tensor, count: int, height: int) -> Tensor:
    counts = torch.stack([strip[kind].bincount(minlength=count) for kind in (~is_full, is_full)])
    ends = counts.flatten().cumsum(0).view_as(counts)
    rows = torch.arange(count, device=strip.device) * height
    table = torch.stack((rows, ends[0] - counts[0], ends[0], ends[1] - counts[1], ends[1]), 1).int()
    return table[counts.sum(0).argsort(descending=True, stable=True)]
