"""Makes a layout from a list of entries. It reads sizes back from the device, so it is done once for a pattern."""

import torch

from farm_kernels.launching import cdiv
from farm_kernels.sparse import configs
from farm_kernels.sparse.layout import Layout, runs_of


def plan(
    rows: torch.Tensor,
    columns: torch.Tensor,
    shape: tuple[int, int],
    keep_tiles: bool,
    tile: tuple[int, int] | None = None,
) -> Layout:
    """`rows` and `columns` are int64, in row-major order."""
    lengths = torch.bincount(rows, minlength=shape[0])
    ends = lengths.cumsum(0)
    lengths, order = lengths.sort(descending=True, stable=True)
    long_rows = int((lengths > configs.longest_short_row(len(rows), shape[0])).sum())

    if tile is None:
        tile = configs.tile_shape({one: len(_corners(rows, columns, shape, one)) for one in configs.TILE_SHAPES})
    corners = _corners(rows, columns, shape, tile)
    pieces, cuts = _pieces(torch.bincount(corners[:, 0] // tile[0], minlength=cdiv(shape[0], tile[0])), tile[0])
    layout = Layout(
        entry_rows=rows.int(),
        entry_columns=columns.int(),
        spans=_table(order, ends[order] - lengths, ends[order]),
        corners=corners.int(),
        runs=rows.new_empty(0),
        pieces=pieces,
        cuts=cuts,
        columns=shape[1],
        long_rows=long_rows,
        longest_row=_first(lengths),
        longest_short_row=_first(lengths[long_rows:]),
        tile_rows=tile[0],
        tile_columns=tile[1],
        longest_piece=_first(pieces[:, 2] - pieces[:, 1]),
        partial_sums=int((pieces[:, 3] >= 0).sum()),
    )
    if layout.entries and (keep_tiles or configs.tiles_earn_their_memory(layout)):
        return layout._replace(runs=runs_of(layout))
    return layout


def _corners(rows: torch.Tensor, columns: torch.Tensor, shape: tuple[int, int], tile: tuple[int, int]) -> torch.Tensor:
    width = max(1, shape[1])
    cells = ((rows - rows % tile[0]) * width + columns - columns % tile[1]).unique()
    return torch.stack((cells // width, cells % width), 1)


def _pieces(tiles: torch.Tensor, height: int) -> tuple[torch.Tensor, torch.Tensor]:
    """`tiles` counts each strip's. An empty strip has a piece too, which writes its zeros."""
    most = configs.most_tiles_in_a_piece(int(tiles.sum()), len(tiles))
    counts = ((tiles + most - 1) // most).clamp(min=1)
    strip = torch.repeat_interleave(counts)
    within = torch.arange(len(strip), device=tiles.device) - (counts.cumsum(0) - counts)[strip]
    strip_start = (tiles.cumsum(0) - tiles)[strip]
    first, end = (strip_start + tiles[strip] * one // counts[strip] for one in (within, within + 1))
    is_partial = counts[strip] > 1
    pieces = _table(strip * height, first, end, torch.where(is_partial, is_partial.cumsum(0) - 1, -1))

    cut = (counts > 1).nonzero()[:, 0]
    cut_ends = counts[cut].cumsum(0)
    cuts = _table(cut * height, cut_ends - counts[cut], cut_ends)
    return pieces[(end - first).argsort(descending=True, stable=True)], cuts


def _table(*fields: torch.Tensor) -> torch.Tensor:
    return torch.stack(fields, 1).int()


def _first(descending: torch.Tensor) -> int:
    return int(descending[:1].sum())
