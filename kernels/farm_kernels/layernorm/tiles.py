"""How rows are laid over a program, in both directions.

A row is cut into chunks, of which each thread has one vector. A thread adds its chunks up by itself, so at any width a
sum takes one exchange between threads.
"""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv, next_power_of_2

WIDEST_RESIDENT_ROW = 16384  # a wider row does not fit in a multiprocessor's registers, and is streamed
STREAMED_BLOCK = 4096
_THREADS = (256, 128, 64, 32, 16, 8, 4)
_BEST_VECTORS = 4  # to a thread, where two counts pad a row alike


def threads_to_a_row(vectors: int, most_to_a_thread: int) -> int:
    """The count that pads the row least. A thread gets two vectors or more, or too few loads would be under way."""
    fair = [threads for threads in _THREADS if 2 <= cdiv(vectors, threads) <= most_to_a_thread]
    fair.sort(key=lambda threads: abs(cdiv(vectors, threads) - _BEST_VECTORS))
    return min(fair, key=lambda threads: cdiv(vectors, threads) * threads, default=most_threads_to_a_row(vectors))


def most_threads_to_a_row(vectors: int) -> int:
    return min(next_power_of_2(vectors), _THREADS[0])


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
