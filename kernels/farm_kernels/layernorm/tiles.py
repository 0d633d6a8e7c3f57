"""How rows are laid over a program, in both directions."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import next_power_of_2

WIDEST_RESIDENT_ROW = 16384  # a wider row does not fit in a multiprocessor's registers, and is streamed
STREAMED_BLOCK = 4096


def head_and_tail(width: int) -> tuple[int, int]:
    """Two powers of two that cover a row. Padding 12,288 to one would waste a quarter of the registers."""
    whole = next_power_of_2(width)
    tail = max(512, next_power_of_2(width - whole // 2))
    return (whole // 2, tail) if tail < whole // 2 else (whole, 0)


def as_rows(tensor: torch.Tensor) -> torch.Tensor:
    """Two axes, the last of them dense. It copies only if no view will do."""
    rows = tensor.reshape(-1, tensor.shape[-1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


@triton.jit
def load_tile(rows_ptr: tl.tensor, row_mask: tl.tensor, columns: tl.tensor, width: tl.constexpr) -> tl.tensor:
    return tl.load(rows_ptr + columns, row_mask & (columns < width), other=0.0).to(tl.float32)


@triton.jit
def load_offset_tile(
    rows_ptr: tl.tensor, row_mask: tl.tensor, columns: tl.tensor, width: tl.constexpr, origin: tl.tensor
) -> tl.tensor:
    """The tile less `origin`, and zero past the row's end."""
    return tl.where(columns < width, load_tile(rows_ptr, row_mask, columns, width) - origin, 0.0)


@triton.jit
def load_parameter(pointer: tl.tensor, columns: tl.tensor, width: tl.constexpr, default: tl.constexpr) -> tl.tensor:
    if pointer is None:
        values = tl.full(columns.shape, default, tl.float32)
    else:
        values = tl.load(pointer + columns, columns < width, other=0.0).to(tl.float32)
    return values
