"""a·b for dense operands, with −inf where a boolean mask is false."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.replaying import launch
from farm_kernels.sparse.configs import Product
from farm_kernels.sparse.products import tile_of_product
from farm_kernels.sparse.strides import place_tile, with_a_contiguous_axis


def multiply(a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor | None, out: torch.Tensor, config: Product) -> None:
    a, b = with_a_contiguous_axis(a), with_a_contiguous_axis(b)
    batches, rows, columns = out.shape
    mask_strides = (0, 0, 0) if mask is None else mask.expand(out.shape).stride()
    launch(
        masked_product, (batches * cdiv(rows, config.rows) * cdiv(columns, config.columns),),
        a, b, mask, out, *a.stride(), *b.stride(), *mask_strides, rows, columns, a.shape[2],
        config.rows, config.columns, config.depth, config.split, config.flipped,
        num_warps=config.warps, num_stages=config.stages,
    )  # fmt: skip


@triton.jit
def masked_product(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    out_ptr: tl.tensor,
    a_batch_stride: tl.tensor,
    a_row_stride: tl.tensor,
    a_depth_stride: tl.tensor,
    b_batch_stride: tl.tensor,
    b_depth_stride: tl.tensor,
    b_column_stride: tl.tensor,
    mask_batch_stride: tl.tensor,
    mask_row_stride: tl.tensor,
    mask_column_stride: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SPLIT: tl.constexpr,
    FLIPPED: tl.constexpr,
) -> None:
    batch, row, column = place_tile(out_ptr, rows, columns, ROWS, COLUMNS)
    a_rows = a_ptr + batch * a_batch_stride + row * a_row_stride
    b_columns = b_ptr + batch * b_batch_stride + column * b_column_stride
    total = tile_of_product(
        a_rows, b_columns, row < rows, column < columns, a_depth_stride, b_depth_stride, depth, DEPTH, SPLIT, FLIPPED
    )
    inside = (row < rows) & (column < columns)
    if mask_ptr is not None:
        mask_ptr += batch * mask_batch_stride + row * mask_row_stride
        total = tl.where(tl.load(mask_ptr + column * mask_column_stride, inside), total, -float("inf"))
    tl.store(out_ptr + (batch * rows + row) * columns + column, total, inside)
