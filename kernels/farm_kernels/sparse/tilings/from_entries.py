"""Splits a list of entries into tiles and scattered entries."""

import torch
from torch import Tensor

from farm_kernels.launching import cdiv
from farm_kernels.sparse.layout import Layout
from farm_kernels.sparse.tilings.tiling import SIDE, Tiles, Tiling, assemble

_FEWEST_IN_A_TILE = 80  # gathering this many takes about as long as a masked tile
_MOST_IN_A_ROW = 16  # of a tile, since one row's entries are gathered one after another


def tiling_of(layout: Layout) -> Tiling:
    rows, columns, across = layout.entry_rows.long(), layout.entry_columns.long(), max(cdiv(layout.columns, SIDE), 1)
    cells, tile_of, counts = (rows // SIDE * across + columns // SIDE).unique(return_inverse=True, return_counts=True)
    in_a_row = (rows * across + columns // SIDE).unique_consecutive(return_counts=True)[1]
    is_tile = counts >= _FEWEST_IN_A_TILE
    is_tile[tile_of[(in_a_row.cumsum(0) - 1)[in_a_row >= _MOST_IN_A_ROW]]] = True
    places = torch.stack((cells // across, cells % across), 1)
    is_full = is_tile & (counts == SIDE * (layout.rows - places[:, 0] * SIDE).clamp(max=SIDE))
    is_masked = is_tile & ~is_full

    taken = is_masked[tile_of]
    word = (is_masked.cumsum(0) - 1)[tile_of[taken]] * SIDE + rows[taken] % SIDE
    bits = rows.new_zeros(int(is_masked.sum()) * SIDE)
    bits.scatter_add_(0, word, torch.ones_like(word) << columns[taken] % SIDE)
    tiles, shape = Tiles(places[is_full], places[is_masked], bits.view(-1, SIDE)), (layout.rows, layout.columns)
    if not is_tile.any():
        return assemble(tiles, shape, layout.spans, layout.entry_columns, layout.entries)
    is_scattered = ~is_tile[tile_of]
    return assemble(tiles, shape, _spans(rows[is_scattered]), columns[is_scattered].int(), layout.entries)


def _spans(rows: Tensor) -> Tensor:
    rows, lengths = rows.unique_consecutive(return_counts=True)
    ends = lengths.cumsum(0)
    return torch.stack((rows, ends - lengths, ends), 1).int()[lengths.argsort(descending=True, stable=True)]
