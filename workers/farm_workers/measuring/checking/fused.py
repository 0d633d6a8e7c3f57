"""The check's own kernels. Each reads a large tensor once, where torch would take many passes."""

import ctypes
import functools
import subprocess
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import torch
import triton
import triton.language as tl

from farm_workers.measuring import internals

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_FEWEST_ELEMENTS = 2**18  # below this, torch is quick enough to spare the compilation
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_PROGRAMS, _TILE, _WORDS = 1024, 2048, 4096
_MOST_TENSORS = 64


def _unless_unbuildable(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned | None]:
    """Gives None where Triton cannot build, as without a C compiler."""
    has_failed = False

    @functools.wraps(function)
    def attempt(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned | None:
        nonlocal has_failed
        try:
            return None if has_failed else function(*args, **kwargs)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, subprocess.SubprocessError):
            has_failed = True
            return None

    return attempt


def suits(actual: torch.Tensor, truth: torch.Tensor) -> bool:
    is_large = actual.is_cuda and truth.is_cuda and actual.numel() >= _FEWEST_ELEMENTS
    return is_large and actual.dtype in _FLOATS and truth.dtype in _FLOATS


@_unless_unbuildable
def squares(actual: torch.Tensor, truth: torch.Tensor, columns: int, slack: float) -> torch.Tensor:
    """Of the error, then of the truth: the sum of squares of each row and of each column, then the largest element.

    The tensors are flat. A NaN anywhere shows in a sum.
    """
    rows, width = triton.cdiv(len(actual), columns), 32 if columns <= 64 else 256
    work = torch.float64 if torch.float64 in (actual.dtype, truth.dtype) else torch.float32
    sums = torch.zeros(2, rows + columns + 1, dtype=work, device=actual.device)
    across = triton.cdiv(columns, width)
    down = max(1, min(2 * _PROGRAMS // across, triton.cdiv(rows, _TILE // width)))
    _sum_squares[across, down](actual, truth, sums, len(actual), rows, columns, slack, _TILE // width, width)
    return sums


@_unless_unbuildable
def digest(tensors: Sequence[torch.Tensor]) -> bytes | None:
    """Equal for tensors on the GPU that hold equal bytes. It waits for the card, and allocates nothing there."""
    if not (0 < len(tensors) <= _MOST_TENSORS and all(one.is_cuda and one.data_ptr() % 16 == 0 for one in tensors)):
        return None
    sums, count = _host_sums(), 0
    for tensor in tensors:
        size = _span(tensor) * tensor.itemsize
        programs = min(_PROGRAMS, size // (4 * _WORDS) + 1)
        _weigh_words[(programs,)](triton.reinterpret(tensor, tl.uint8), sums, count, size, _WORDS, num_warps=8)
        count += programs
    internals.synchronize()
    return ctypes.string_at(sums.data_ptr(), 8 * count)


def _span(tensor: torch.Tensor) -> int:
    if tensor.is_contiguous() or not tensor.numel():
        return tensor.numel()
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


@functools.cache
def _host_sums() -> torch.Tensor:
    return torch.empty(_MOST_TENSORS * _PROGRAMS, dtype=torch.int64, device="cpu", pin_memory=True)


@triton.jit(do_not_specialize=["rows"])
def _sum_squares(
    actual_ptr: tl.tensor,
    truth_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    size: tl.int64,
    rows: tl.int64,
    columns: tl.int64,
    slack: tl.float32,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    zeros = tl.zeros([HEIGHT, WIDTH], sums_ptr.dtype.element_ty)
    error_squares, truth_squares, worst, largest = zeros, zeros, zeros, zeros
    truth_sums_ptr = sums_ptr + rows + columns + 1
    column = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    for tile in range(tl.program_id(1), tl.cdiv(rows, HEIGHT).to(tl.int32), tl.num_programs(1)):
        row = tl.cast(tile, tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
        at = row[:, None] * columns + column[None, :]
        inside = (column < columns)[None, :] & (at < size)
        truth = tl.load(truth_ptr + at, inside, other=0.0).to(zeros.dtype)
        error = tl.abs(tl.load(actual_ptr + at, inside, other=0.0).to(zeros.dtype) - truth)
        error = tl.where(error <= slack, 0.0, error)
        tl.atomic_add(sums_ptr + row, tl.sum(error * error, 1), row < rows, sem="relaxed")
        tl.atomic_add(truth_sums_ptr + row, tl.sum(truth * truth, 1), row < rows, sem="relaxed")
        error_squares += error * error
        truth_squares += truth * truth
        worst, largest = tl.maximum(worst, error), tl.maximum(largest, tl.abs(truth))
    tl.atomic_add(sums_ptr + rows + column, tl.sum(error_squares, 0), column < columns, sem="relaxed")
    tl.atomic_add(truth_sums_ptr + rows + column, tl.sum(truth_squares, 0), column < columns, sem="relaxed")
    tl.atomic_max(sums_ptr + rows + columns, tl.max(worst), sem="relaxed")
    tl.atomic_max(truth_sums_ptr + rows + columns, tl.max(largest), sem="relaxed")


@triton.jit(do_not_specialize=["first", "size"])
def _weigh_words(
    bytes_ptr: tl.tensor, sums_ptr: tl.tensor, first: tl.int32, size: tl.int64, WORDS: tl.constexpr
) -> None:
    """Each word is weighed by its position, so that moving words changes the sum."""
    words_ptr, blocks = bytes_ptr.to(tl.pointer_type(tl.uint32)), (size // (4 * WORDS)).to(tl.int32)
    total = tl.zeros([WORDS], tl.uint64)
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        at = tl.cast(block, tl.int64) * WORDS + tl.arange(0, WORDS)
        total += tl.load(words_ptr + at).to(tl.uint64) * (2 * at.to(tl.uint32) + 1).to(tl.uint64)
    if tl.program_id(0) == tl.num_programs(0) - 1:
        for quarter in range(4):
            rest = (4 * blocks.to(tl.int64) + quarter) * WORDS + tl.arange(0, WORDS)
            weight = ((2 * rest.to(tl.uint32) + 1) * 0x1E3779B1).to(tl.uint64)
            total += tl.load(bytes_ptr + rest, rest < size, other=0).to(tl.uint64) * weight
    tl.store(sums_ptr + first + tl.program_id(0), tl.sum(total).to(tl.int64))
