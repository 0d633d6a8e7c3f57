"""The norms that the check needs, in one pass over large tensors. torch would take five."""

import torch
import triton
import triton.language as tl

_FEWEST_ELEMENTS = 2**22  # below this, torch is quick enough to spare the compilation
_PAIRS = {(torch.float16, torch.float32), (torch.bfloat16, torch.float32), (torch.float32, torch.float64)}
_PROGRAMS, _BLOCK = 1024, 2048


def suits(actual: torch.Tensor, truth: torch.Tensor) -> bool:
    is_plain = all(type(one) is torch.Tensor and one.layout == torch.strided and one.is_cuda for one in (actual, truth))
    return (
        is_plain
        and actual.numel() >= _FEWEST_ELEMENTS
        and (actual.dtype, truth.dtype) in _PAIRS
        and all(one.is_contiguous() and not one.is_neg() for one in (actual, truth))
    )


def norms(actual: torch.Tensor, truth: torch.Tensor) -> list[float]:
    """The norm and the largest element of the error, then of the truth. A NaN anywhere shows in a norm."""
    partial = truth.new_empty(4, _PROGRAMS)
    _partial_norms[(_PROGRAMS,)](actual, truth, partial, actual.numel(), _PROGRAMS, _BLOCK)
    found = partial.cpu()
    (error_squares, truth_squares), (worst, largest) = found[:2].sum(1).tolist(), found[2:].amax(1).tolist()
    return [error_squares**0.5, worst, truth_squares**0.5, largest]


@triton.jit
def _partial_norms(
    actual_ptr: tl.tensor,
    truth_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    size: tl.tensor,
    PROGRAMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    zeros = tl.zeros([BLOCK], truth_ptr.dtype.element_ty)
    error_squares, truth_squares, worst, largest = zeros, zeros, zeros, zeros
    for block in range(tl.program_id(0), tl.cdiv(size.to(tl.int64), BLOCK).to(tl.int32), PROGRAMS):
        at = tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK)
        truth = tl.load(truth_ptr + at, at < size, other=0.0)
        error = tl.load(actual_ptr + at, at < size, other=0.0).to(truth.dtype) - truth
        error_squares += error * error
        truth_squares += truth * truth
        worst, largest = tl.maximum(worst, tl.abs(error)), tl.maximum(largest, tl.abs(truth))
    own = partial_ptr + tl.program_id(0)
    tl.store(own, tl.sum(error_squares))
    tl.store(own + PROGRAMS, tl.sum(truth_squares))
    tl.store(own + 2 * PROGRAMS, tl.max(worst))
    tl.store(own + 3 * PROGRAMS, tl.max(largest))
