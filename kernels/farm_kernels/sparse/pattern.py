from dataclasses import dataclass

import torch

from farm_kernels.arguments import require_tensor
from farm_kernels.replaying import Frozen
from farm_kernels.sparse.layout import Layout
from farm_kernels.sparse.planning import plan

# Kernels count entries, rows and columns in int32, and step a little past the last.
MOST = 2**31 - 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Pattern(Frozen):
    """The stored positions of an [M, N] matrix, shared by a batch. Values on it are [B, nnz], in row-major order."""

    layout: Layout
    transposed: Layout
    by_columns: torch.Tensor  # the entries in the order of `transposed`

    @classmethod
    def from_mask(cls, mask: torch.Tensor, *, keep_tiles: bool = False) -> "Pattern":
        """The positions where a boolean [M, N] mask is true. It waits for the device, so call it ahead of a CUDA graph.

        `keep_tiles` keeps what the `tiles` schedule reads even if the mask is too sparse for that to be the default.
        """
        require_tensor("mask", mask, dtypes=(torch.bool,))
        if mask.ndim != 2 or max(mask.shape) > MOST:
            raise ValueError(f"mask has shape {list(mask.shape)}; it must be [M, N], with neither over {MOST:,}")
        m, n = mask.shape
        rows, columns = mask.nonzero().unbind(1)
        if len(rows) > MOST:
            raise ValueError(f"mask has {len(rows):,} entries; it may have {MOST:,}")
        order = columns.argsort(stable=True)
        transposed = plan(columns[order], rows[order], (n, m), keep_tiles)
        return cls(plan(rows, columns, (m, n), keep_tiles), transposed, order.int())

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.spans.shape[0], self.transposed.spans.shape[0]

    @property
    def nnz(self) -> int:
        return self.by_columns.shape[0]

    @property
    def device(self) -> torch.device:
        return self.by_columns.device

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
        parts = (*self.layout, *self.transposed, self.by_columns)
        return sum(part.nbytes for part in parts if isinstance(part, torch.Tensor))

    def __repr__(self) -> str:
        return f"Pattern(shape={self.shape}, nnz={self.nnz}, device={self.device})"
