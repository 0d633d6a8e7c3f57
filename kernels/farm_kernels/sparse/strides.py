"""Copies operands whose strides would make a kernel's loads narrow."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.replaying import launch

_SIDE = 64


def with_contiguous_rows(x: torch.Tensor) -> torch.Tensor:
    if x.stride(-1) == 1 or x.shape[-1] == 1:
        return x
    if x.ndim != 3 or x.stride(1) != 1:
        return x.contiguous()
    # torch's copy of a transpose coalesces only its writes.
    batches, rows, columns = x.shape
    copy = x.new_empty(x.shape)
    programs = batches * cdiv(rows, _SIDE) * cdiv(columns, _SIDE)
    launch(sparse_transpose, (programs,), x, copy, x.stride(0), x.stride(2), rows, columns, _SIDE, num_warps=4)
    return copy


def with_a_contiguous_axis(x: torch.Tensor) -> torch.Tensor:
    return x if 1 in x.stride()[1:] else x.contiguous()


@triton.jit
def sparse_transpose(
    x_ptr: tl.tensor,
    copy_ptr: tl.tensor,
    batch_stride: tl.tensor,
    column_stride: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    SIDE: tl.constexpr,
) -> None:
    batch, row, column = place_tile(copy_ptr, rows, columns, SIDE, SIDE)
    inside = (row < rows) & (column < columns)
    tile = tl.load(x_ptr + batch * batch_stride + column * column_stride + row, inside)
    tl.store(copy_ptr + (batch * rows + row) * columns + column, tile, inside)


@triton.jit
def place_tile(
    out_ptr: tl.tensor, rows: tl.tensor, columns: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's batch, rows and columns, in int64, on a grid of one axis: the others end at 65,535."""
    down, across = tl.cdiv(rows, ROWS), tl.cdiv(columns, COLUMNS)
    strip = tl.program_id(0) // across
    row = (strip % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = (tl.program_id(0) % across).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    # A mask's bytes then come in the vectors of the output, and the tile need not change its layout between the two.
    VECTOR: tl.constexpr = 128 // out_ptr.dtype.element_ty.primitive_bitwidth
    column = tl.multiple_of(tl.max_contiguous(column, [1, VECTOR]), [1, VECTOR])
    return (strip // down).to(tl.int64), row, column
