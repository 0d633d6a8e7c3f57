"""A pattern, or its transpose, in the forms that the kernels read. Indices are int32."""

from typing import Any, NamedTuple

import torch

RUN = 32  # cells of a row that one word of bits describes
_TENSORS = 7


class Layout(NamedTuple):
    entry_rows: torch.Tensor  # [nnz]
    entry_columns: torch.Tensor  # [nnz]
    spans: torch.Tensor  # [M, 3]: a row, its first entry and its end, longest row first
    corners: torch.Tensor  # [tiles, 2]: the first row and column of each tile that has entries, in row-major order
    runs: torch.Tensor  # see `runs_of`; empty where the tiles are too thinly filled to be worth their memory
    # A strip is a row of tiles. One with many more than the others is cut into pieces, whose sums are added later.
    pieces: torch.Tensor  # [·, 4]: the first row, first tile, end tile, and partial sum or -1; longest piece first
    cuts: torch.Tensor  # [·, 3]: the first row, first partial sum and end partial sum of each strip that is cut
    columns: int
    long_rows: int  # the first of `spans`, which get a program each
    longest_row: int
    longest_short_row: int
    tile_rows: int
    tile_columns: int
    longest_piece: int
    partial_sums: int

    @property
    def rows(self) -> int:
        return self.spans.shape[0]

    @property
    def entries(self) -> int:
        return self.entry_rows.shape[0]

    @property
    def tiles(self) -> int:
        return self.corners.shape[0]


def flatten(layout: Layout) -> tuple[list[Any], list[Any]]:
    """As a torch operator can take it. `unflatten` undoes it."""
    return list(layout[:_TENSORS]), list(layout[_TENSORS:])


def unflatten(tensors: list[torch.Tensor], numbers: list[int]) -> Layout:
    return Layout._make((*tensors, *numbers))


def runs_of(layout: Layout) -> torch.Tensor:
    """[tiles, tile_rows, tile_columns / RUN] of int64: a run's bits in the low half, its first entry in the high half.

    A layout that keeps none has them made on each call, without the host waiting.
    """
    if layout.runs.numel():
        return layout.runs
    height, width = layout.tile_rows, layout.tile_columns
    rows, columns, corners = layout.entry_rows.long(), layout.entry_columns.long(), layout.corners.long()
    corner_cells = (rows - rows % height) * layout.columns + columns - columns % width
    tile = torch.searchsorted(corners[:, 0] * layout.columns + corners[:, 1], corner_cells)
    run = ((tile * height + rows % height) * width + columns % width) // RUN
    is_first = run.diff(prepend=run.new_full((1,), -1)) != 0
    first_entry = torch.arange(layout.entries, device=run.device) * is_first
    words = (first_entry << 32) + (torch.ones_like(columns) << columns % RUN)
    return (
        run.new_zeros(layout.tiles * height * width // RUN).scatter_add_(0, run, words).view(layout.tiles, height, -1)
    )
