from dataclasses import dataclass
from typing import NamedTuple

import torch

from farm_kernels.arguments import plain_number, require_tensor
from farm_kernels.launching import INTERPRETED, cdiv
from farm_kernels.replaying import Frozen
from farm_kernels.sparse.layout import Layout
from farm_kernels.sparse.planning import plan
from farm_kernels.sparse.tilings import from_entries, from_regions
from farm_kernels.sparse.tilings.from_regions import Region
from farm_kernels.sparse.tilings.tiling import Tiling, tiled_entries

# Kernels count entries, rows and columns in int32, and step a little past the last.
MOST = 2**31 - 2**20

Shape = int | tuple[int, int]  # one number stands for a square


class Entries(NamedTuple):
    layout: Layout
    transposed: Layout
    by_columns: torch.Tensor  # the entries in the order of `transposed`


@dataclass(frozen=True, eq=False, repr=False)
class Pattern(Frozen):
    """The stored positions of an [M, N] matrix, shared by a batch. Values on it are [B, nnz], in row-major order.

    Making one waits for the device, so do that ahead of a CUDA graph.
    """

    shape: tuple[int, int]
    by_queries: Tiling
    by_keys: Tiling
    entries: Entries | None = None  # of a band or blocks, listed only for an operation that needs them

    @classmethod
    def from_mask(cls, mask: torch.Tensor, *, keep_tiles: bool = False) -> "Pattern":
        """The positions where a boolean [M, N] mask is true.

        `keep_tiles` keeps what the `tiles` schedule reads even if the mask is too sparse for that to be the default.
        """
        require_tensor("mask", mask, dtypes=(torch.bool,))
        if mask.ndim != 2 or max(mask.shape) > MOST:
            raise ValueError(f"mask has shape {list(mask.shape)}; it must be [M, N], with neither over {MOST:,}")
        shape, (rows, columns) = (mask.shape[0], mask.shape[1]), mask.nonzero().unbind(1)
        _require_countable("mask", len(rows))
        listed = _listed(rows, columns, shape, keep_tiles)
        return cls(shape, from_entries.tiling_of(listed.layout), from_entries.tiling_of(listed.transposed), listed)

    @classmethod
    def band(cls, shape: Shape, before: int, after: int, *, device: torch.device | str | None = None) -> "Pattern":
        """Row i has the columns from i − before to i + after. By default it is on the current GPU."""
        sizes, before, after = _sizes(shape), plain_number(before), plain_number(after)
        for name, reach in (("before", before), ("after", after)):
            if type(reach) is not int:
                raise ValueError(f"{name} is {reach!r}; it must be a whole number")
        everywhere = torch.ones(1, 1, dtype=torch.bool, device=device or ("cpu" if INTERPRETED else "cuda"))
        require_tensor("the pattern", everywhere, dtypes=(torch.bool,))
        before, after = (max(-MOST, min(reach, MOST)) for reach in (before, after))
        return cls._of(Region(sizes, before, after, everywhere, MOST))

    @classmethod
    def from_blocks(
        cls, chosen: torch.Tensor, block: int, *, shape: Shape | None = None, causal: bool = False
    ) -> "Pattern":
        """The square blocks of side `block` where a boolean matrix is true. With `causal`, row i ends at column i.

        `shape` may end within the last blocks.
        """
        require_tensor("chosen", chosen, dtypes=(torch.bool,), shape=("rows", "columns"))
        if type(block := plain_number(block)) is not int or not 0 < block <= MOST:
            raise ValueError(f"block is {block!r}; it must be a whole number from 1 to {MOST:,}")
        sizes = _sizes((chosen.shape[0] * block, chosen.shape[1] * block) if shape is None else shape)
        require_tensor("chosen", chosen, dtypes=(torch.bool,), shape=[cdiv(size, block) for size in sizes])
        return cls._of(Region(sizes, MOST, 0 if causal else MOST, chosen, block))

    @classmethod
    def _of(cls, region: Region) -> "Pattern":
        return cls(region.shape, from_regions.tiling_of(region), from_regions.tiling_of(region.transposed()))

    @property
    def nnz(self) -> int:
        return self.by_queries.entries

    @property
    def device(self) -> torch.device:
        return self.by_queries.strips.device

    @property
    def layout(self) -> Layout:
        return self._entries().layout

    @property
    def transposed(self) -> Layout:
        return self._entries().transposed

    @property
    def by_columns(self) -> torch.Tensor:
        return self._entries().by_columns

    @property
    def rows(self) -> torch.Tensor:
        """Each entry's."""
        return self.layout.entry_rows

    @property
    def columns(self) -> torch.Tensor:
        """Each entry's."""
        return self.layout.entry_columns

    @property
    def nbytes(self) -> int:
        listed = (*self.layout, *self.transposed, self.by_columns) if self.entries else ()
        parts = {id(part): part for part in (*listed, *self.by_queries, *self.by_keys)}
        return sum(part.nbytes for part in parts.values() if isinstance(part, torch.Tensor))

    def __repr__(self) -> str:
        return f"Pattern(shape={self.shape}, nnz={self.nnz}, device={self.device})"

    def _entries(self) -> Entries:
        if self.entries is not None:
            return self.entries
        _require_countable("pattern", self.nnz)
        with torch.inference_mode(False):  # a backward pass may need them later
            listed = _listed(*tiled_entries(self.by_queries, self.shape), self.shape, keep_tiles=False)
        object.__setattr__(self, "entries", listed)
        return listed


def _listed(rows: torch.Tensor, columns: torch.Tensor, shape: tuple[int, int], keep_tiles: bool) -> Entries:
    order = columns.argsort(stable=True)
    transposed = plan(columns[order], rows[order], (shape[1], shape[0]), keep_tiles)
    return Entries(plan(rows, columns, shape, keep_tiles), transposed, order.int())


def _require_countable(name: str, entries: int) -> None:
    if entries > MOST:
        raise ValueError(f"{name} has {entries:,} entries; it may have {MOST:,}")


def _sizes(shape: Shape) -> tuple[int, int]:
    sizes = [plain_number(one) for one in (shape if isinstance(shape, tuple | list) else (shape, shape))]
    if len(sizes) != 2 or not all(type(size) is int and 0 <= size <= MOST for size in sizes):
        raise ValueError(f"shape is {shape!r}; it must be one or two whole numbers from 0 to {MOST:,}")
    return sizes[0], sizes[1]
