"""Finds the tiles of a band, or of blocks within a band. It looks at single cells only along their edges."""

from dataclasses import dataclass

import torch
from torch import Tensor

from farm_kernels.sparse.tilings.tiling import SIDE, Tiles, Tiling, assemble

_TILES_AT_ONCE = 4096


@dataclass(frozen=True)
class Region:
    """Row i has the columns from i − before to i + after that lie in chosen blocks."""

    shape: tuple[int, int]
    before: int
    after: int
    chosen: Tensor  # boolean
    block: int

    def transposed(self) -> "Region":
        return Region((self.shape[1], self.shape[0]), self.after, self.before, self.chosen.T, self.block)

    def holds(self, rows: Tensor, columns: Tensor) -> Tensor:
        height, width = self.shape
        is_chosen = self.chosen[rows.clamp(max=height - 1) // self.block, columns.clamp(max=width - 1) // self.block]
        is_in_band = (columns >= rows - self.before) & (columns <= rows + self.after)
        return is_chosen & is_in_band & (rows < height) & (columns < width)


def tiling_of(region: Region) -> Tiling:
    (height, width), device = region.shape, region.chosen.device
    top, left = torch.arange(0, height, SIDE, device=device)[:, None], torch.arange(0, width, SIDE, device=device)
    bottom, right = (top + SIDE).clamp(max=height) - 1, (left + SIDE).clamp(max=width) - 1
    chosen, blocks = _count_blocks(region, top, bottom, left, right)
    may_have_some = (chosen > 0) & (right >= top - region.before) & (left <= bottom + region.after)
    is_full = (chosen == blocks) & (left >= bottom - region.before) & (right <= top + region.after)
    is_full &= right - left == SIDE - 1

    masked, cell = (may_have_some & ~is_full).nonzero(), torch.arange(SIDE, device=device)
    entries, words = int((is_full * (bottom + 1 - top)).sum()) * SIDE, []
    for some in masked.split(_TILES_AT_ONCE):
        cells = region.holds(some[:, 0, None, None] * SIDE + cell[:, None], some[:, 1, None, None] * SIDE + cell)
        entries += int(cells.sum())
        words.append((cells.long() << cell).sum(2))
    bits = torch.cat(words)
    tiles = Tiles(is_full.nonzero(), masked[bits.any(1)], bits[bits.any(1)])
    spans = torch.zeros(0 if entries else height, 3, dtype=torch.int32, device=device)
    spans[:, 0] = torch.arange(len(spans), device=device)
    return assemble(tiles, region.shape, spans, spans.new_empty(0), entries)


def _count_blocks(region: Region, top: Tensor, bottom: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """That each tile meets: the chosen ones, and all."""
    above, below, first, end = (one // region.block for one in (top, bottom + region.block, left, right + region.block))
    sums = torch.nn.functional.pad(region.chosen.cumsum(0).cumsum(1), (1, 0, 1, 0))
    chosen = sums[below, end] - sums[above, end] - sums[below, first] + sums[above, first]
    return chosen, (below - above) * (end - first)
