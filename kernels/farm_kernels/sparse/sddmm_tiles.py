"""SDDMM on tensor cores: each tile that has entries is computed whole, and its stored cells are written."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.primitives import halves
from farm_kernels.replaying import launch
from farm_kernels.sparse.configs import Product
from farm_kernels.sparse.layout import Layout, runs_of
from farm_kernels.sparse.products import tile_of_product
from farm_kernels.sparse.runs import RUN, along_rows, locate
from farm_kernels.sparse.strides import with_a_contiguous_axis


def by_tiles(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, layout: Layout, config: Product) -> None:
    a, b = with_a_contiguous_axis(a), with_a_contiguous_axis(b)
    batches, rows, depth = a.shape
    has_every_tile = layout.tiles == cdiv(rows, layout.tile_rows) * cdiv(layout.columns, layout.tile_columns)
    launch(
        sddmm_tiles, (batches * layout.tiles,),
        a, b, out, None if has_every_tile else layout.corners, runs_of(layout), *a.stride(), *b.stride(),
        layout.entries, layout.tiles, rows, layout.columns, depth,
        layout.tile_rows, layout.tile_columns, config.depth, config.split, config.flipped,
        num_warps=config.warps, num_stages=config.stages,
    )  # fmt: skip


@triton.jit(do_not_specialize=["entries", "tiles"])
def sddmm_tiles(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    out_ptr: tl.tensor,
    corners_ptr: tl.tensor,
    runs_ptr: tl.tensor,
    a_batch_stride: tl.tensor,
    a_row_stride: tl.tensor,
    a_depth_stride: tl.tensor,
    b_batch_stride: tl.tensor,
    b_row_stride: tl.tensor,
    b_depth_stride: tl.tensor,
    entries: tl.tensor,
    tiles: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SPLIT: tl.constexpr,
    FLIPPED: tl.constexpr,
) -> None:
    batch, tile = (tl.program_id(0) // tiles).to(tl.int64), (tl.program_id(0) % tiles).to(tl.int64)
    if corners_ptr is None:  # which spares the wait for a load
        across = tl.cdiv(columns, COLUMNS)
        first_row, first_column = tile.to(tl.int32) // across * ROWS, tile.to(tl.int32) % across * COLUMNS
    else:
        first_row, first_column = tl.load(corners_ptr + 2 * tile), tl.load(corners_ptr + 2 * tile + 1)
    row = tl.multiple_of(first_row, ROWS) + tl.arange(0, ROWS)[:, None]
    column = tl.multiple_of(first_column, COLUMNS) + tl.arange(0, COLUMNS)[None, :]
    a_rows = a_ptr + batch * a_batch_stride + row.to(tl.int64) * a_row_stride
    b_rows = b_ptr + batch * b_batch_stride + column.to(tl.int64) * b_row_stride
    total = tile_of_product(
        a_rows, b_rows, row < rows, column < columns, a_depth_stride, b_depth_stride, depth, DEPTH, SPLIT, FLIPPED
    )
    runs_ptr += (tile * ROWS + tl.arange(0, ROWS)[:, None]) * (COLUMNS // RUN)
    _store_cells(out_ptr + batch * entries, runs_ptr, total)


@triton.jit
def _store_cells(out_ptr: tl.tensor, runs_ptr: tl.tensor, tile: tl.tensor) -> None:
    """Halves the tile until it is one run wide."""
    HALF: tl.constexpr = tile.shape[1] // 2
    if HALF < RUN:
        entry, is_stored = locate(tl.load(runs_ptr), tl.arange(0, RUN)[None, :])
        tl.store(along_rows(out_ptr, entry), tile, is_stored)
    else:
        left, right = halves(tile)
        _store_cells(out_ptr, runs_ptr, left)
        _store_cells(out_ptr, runs_ptr + HALF // RUN, right)
