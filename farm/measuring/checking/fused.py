"""The check's own kernels. Each reads a tensor once, where torch would take many passes."""

import ctypes
import functools
import math
import subprocess
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
import triton
import triton.language as tl

from farm.measuring.compat import torch_internals

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_PROGRAMS, _TILE, _WORDS = 1024, 2048, 4096
_MOST_TENSORS = 256


_is_on = True


def turn_off() -> None:
    """For the rest of this process, torch does their work."""
    global _is_on
    _is_on = False


def _unless_off(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned | None]:
    """Also gives None where Triton cannot build, as without a C compiler."""

    @functools.wraps(function)
    def attempt(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned | None:
        try:
            return function(*args, **kwargs) if _is_on else None
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, subprocess.SubprocessError):
            turn_off()
            return None

    return attempt


def _is_compiled_for(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and isinstance(_weigh_words, triton.JITFunction)  # and not interpreted


def suits(actual: torch.Tensor, truth: torch.Tensor) -> bool:
    return _is_compiled_for(actual) and truth.is_cuda and actual.dtype in _FLOATS and truth.dtype in _FLOATS


@_unless_off
def line_statistics(
    actual: torch.Tensor, truth: torch.Tensor, columns: int, slack: float, limit: float = math.inf
) -> tuple[torch.Tensor, list[float]]:
    """For each row and then each column: the error's and the truth's sums of squares, then their largest elements.

    With that come both totals, both largest elements, and the largest square of a line's error relative to itself.
    The tensors are flat. A NaN anywhere shows in a total. The truth's largest is the largest below `limit`.
    """
    count = actual.numel()
    rows, width = -(-count // columns), 32 if columns <= 64 else 256
    work = torch.float64 if torch.float64 in (actual.dtype, truth.dtype) else torch.float32
    sums = torch.zeros(4, rows + columns, dtype=work, device=actual.device)
    across = -(-columns // width)
    down = max(1, min(2 * _PROGRAMS // across, -(-rows * width // _TILE)))
    _reduce_lines[across, down](actual, truth, sums, count, rows, columns, slack, limit, _TILE // width, width)
    summary = _on_host(actual.is_cuda, torch.float64, 5)
    _summarise[(1,)](sums, summary, rows, columns, _WORDS, num_warps=16)
    if actual.is_cuda:
        torch_internals.synchronize()
    return sums, summary.tolist()


@_unless_off
def digests(tensors: Sequence[torch.Tensor]) -> list[bytes] | None:
    """Equal for tensors on the GPU that hold equal bytes. It reads them on the current stream, and waits."""
    if not (
        0 < len(tensors) <= _MOST_TENSORS and all(_is_compiled_for(one) and one.data_ptr() % 16 == 0 for one in tensors)
    ):
        return None
    kernel, stream = _digest_kernel(), torch_internals.current_stream()
    sums, spans = _on_host(True, torch.int64, _MOST_TENSORS * _PROGRAMS).data_ptr(), []
    for number, tensor in enumerate(tensors):
        size = _span(tensor) * tensor.itemsize
        address, programs = sums + 8 * _PROGRAMS * number, min(_PROGRAMS, size // (4 * _WORDS) + 1)
        kernel[programs, 1, 1](tensor.data_ptr(), address, size, _WORDS, stream=stream)
        spans.append((address, 8 * programs))
    torch_internals.synchronize()
    return [ctypes.string_at(*span) for span in spans]


@functools.cache
def _digest_kernel() -> Any:
    """Compiled once and launched directly, since it runs between most samples."""
    empty = torch.empty(0, dtype=torch.uint8, device="cuda")
    return _weigh_words[(1,)](empty, _on_host(True, torch.int64, _MOST_TENSORS * _PROGRAMS), 0, _WORDS, num_warps=8)


def _span(tensor: torch.Tensor) -> int:
    if tensor.is_contiguous() or not tensor.numel():
        return tensor.numel()
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


@functools.cache
def _on_host(is_pinned: bool, dtype: torch.dtype, count: int) -> torch.Tensor:
    """A kernel can write to pinned memory, which spares a copy."""
    return torch.empty(count, dtype=dtype, device="cpu", pin_memory=is_pinned)


@triton.jit(do_not_specialize=["rows"])
def _reduce_lines(
    actual_ptr: tl.tensor,
    truth_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    size: tl.int64,
    rows: tl.int64,
    columns: tl.int64,
    slack: tl.float32,
    limit: tl.float32,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    zeros = tl.zeros([HEIGHT, WIDTH], sums_ptr.dtype.element_ty)
    error_squares, truth_squares, worst, largest = zeros, zeros, zeros, zeros
    lines = rows + columns
    column = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    for tile in range(tl.program_id(1), tl.cdiv(rows, HEIGHT).to(tl.int32), tl.num_programs(1)):
        row = tl.cast(tile, tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
        at = row[:, None] * columns + column[None, :]
        inside = (column < columns)[None, :] & (at < size)
        truth = tl.load(truth_ptr + at, inside, other=0.0).to(zeros.dtype)
        error = tl.abs(tl.load(actual_ptr + at, inside, other=0.0).to(zeros.dtype) - truth)
        error = tl.where(error <= slack, 0.0, error)
        tl.atomic_add(sums_ptr + row, tl.sum(error * error, 1), row < rows, sem="relaxed")
        tl.atomic_add(sums_ptr + lines + row, tl.sum(truth * truth, 1), row < rows, sem="relaxed")
        below = tl.where(tl.abs(truth) < limit, tl.abs(truth), 0.0)
        tl.atomic_max(sums_ptr + 2 * lines + row, tl.max(error, 1), row < rows, sem="relaxed")
        tl.atomic_max(sums_ptr + 3 * lines + row, tl.max(below, 1), row < rows, sem="relaxed")
        error_squares += error * error
        truth_squares += truth * truth
        worst, largest = tl.maximum(worst, error), tl.maximum(largest, below)
    column_ptr = sums_ptr + rows + column
    tl.atomic_add(column_ptr, tl.sum(error_squares, 0), column < columns, sem="relaxed")
    tl.atomic_add(column_ptr + lines, tl.sum(truth_squares, 0), column < columns, sem="relaxed")
    tl.atomic_max(column_ptr + 2 * lines, tl.max(worst, 0), column < columns, sem="relaxed")
    tl.atomic_max(column_ptr + 3 * lines, tl.max(largest, 0), column < columns, sem="relaxed")


@triton.jit(do_not_specialize=["rows", "columns"])
def _summarise(
    sums_ptr: tl.tensor, summary_ptr: tl.tensor, rows: tl.int64, columns: tl.int64, BLOCK: tl.constexpr
) -> None:
    zeros = tl.zeros([BLOCK], sums_ptr.dtype.element_ty)
    error_total, truth_total, worst, largest, worst_line = zeros, zeros, zeros, zeros, zeros
    lines = rows + columns
    for block in range(tl.cdiv(lines, BLOCK).to(tl.int32)):
        at = tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK)
        error = tl.load(sums_ptr + at, at < lines, other=0.0)
        truth = tl.load(sums_ptr + lines + at, at < lines, other=0.0)
        error_peak = tl.load(sums_ptr + 2 * lines + at, at < lines, other=0.0)
        truth_peak = tl.load(sums_ptr + 3 * lines + at, at < lines, other=0.0)
        worst, largest = tl.maximum(worst, error_peak), tl.maximum(largest, truth_peak)
        peak_ratio = tl.where(error_peak > 0, error_peak / truth_peak, 0.0)
        worst_line = tl.maximum(worst_line, peak_ratio * peak_ratio)
        error_total += tl.where(at >= rows, error, 0.0)
        truth_total += tl.where(at >= rows, truth, 0.0)
        worst_line = tl.maximum(worst_line, tl.where(error > 0, error / truth, 0.0))
    tl.store(summary_ptr, tl.sum(error_total))
    tl.store(summary_ptr + 1, tl.sum(truth_total))
    tl.store(summary_ptr + 2, tl.max(worst))
    tl.store(summary_ptr + 3, tl.max(largest))
    tl.store(summary_ptr + 4, tl.max(worst_line))


@triton.jit
def _weight(position: tl.tensor) -> tl.tensor:
    scrambled = (position.to(tl.uint32) + 1) * 0x1E3779B1
    return ((scrambled ^ (scrambled >> 15)) | 1).to(tl.uint64)


@triton.jit(do_not_specialize=["size"])
def _weigh_words(bytes_ptr: tl.tensor, sums_ptr: tl.tensor, size: tl.int64, WORDS: tl.constexpr) -> None:
    """Each word is weighed by its position, so that moving words changes the sum."""
    words_ptr, blocks = bytes_ptr.to(tl.pointer_type(tl.uint32)), (size // (4 * WORDS)).to(tl.int32)
    total = tl.zeros([WORDS], tl.uint64)
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        at = tl.cast(block, tl.int64) * WORDS + tl.arange(0, WORDS)
        total += tl.load(words_ptr + at).to(tl.uint64) * _weight(at)
    if tl.program_id(0) == tl.num_programs(0) - 1:
        for quarter in range(4):
            rest = (4 * blocks.to(tl.int64) + quarter) * WORDS + tl.arange(0, WORDS)
            total += tl.load(bytes_ptr + rest, rest < size, other=0).to(tl.uint64) * _weight(rest)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(total).to(tl.int64))
