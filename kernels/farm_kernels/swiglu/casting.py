"""Autocast's conversions, without a launch for each: the operands in one kernel, the gradients inside cuBLAS."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv, launcher
from farm_kernels.replaying import launch

_BLOCK = 4096


def _empty_casts(
    w1: torch.Tensor, w2: torch.Tensor, others: list[torch.Tensor], dtype: torch.dtype
) -> list[torch.Tensor]:
    return [w1.new_empty(shape, dtype=dtype) for shape in [(2, *w1.shape)] + [one.shape for one in others]]


@launcher("swiglu_cast", _empty_casts)
def pack_and_cast(
    w1: torch.Tensor, w2: torch.Tensor, others: list[torch.Tensor], dtype: torch.dtype
) -> list[torch.Tensor]:
    """w1 and w2 as one [2, H, I] tensor, then each of the others, all in `dtype`."""
    casts = _empty_casts(w1, w2, others, dtype)
    sources = tuple(one.contiguous() for one in (w1, w2, *others))
    counts = tuple(one.numel() for one in sources)
    programs = sum(cdiv(count, _BLOCK) for count in counts)
    launch(swiglu_cast, (programs,), sources, (*casts[0].unbind(), *casts[1:]), counts, _BLOCK, num_warps=8)
    return casts


def own_dtype_product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """A backward pass may run in a region of autocast, which leaves a call with `out` alone."""
    return torch.mm(left, right, out=_empty_product(left, right, left.dtype))


def _empty_product(left: torch.Tensor, right: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return left.new_empty((left.shape[0], right.shape[1]), dtype=dtype)


@launcher("swiglu_product", _empty_product)
def product_as(left: torch.Tensor, right: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.float32 != left.dtype and left.is_cuda and left.numel() and right.numel():
        return torch.mm(left, right, out_dtype=dtype)
    return own_dtype_product(left, right).to(dtype)


@triton.jit
def swiglu_cast(sources: tl.tuple, targets: tl.tuple, counts: tl.tuple, BLOCK: tl.constexpr) -> None:
    block = tl.program_id(0).to(tl.int64)
    for index in tl.static_range(len(sources)):
        if (block >= 0) & (block * BLOCK < counts[index]):
            offsets = block * BLOCK + tl.arange(0, BLOCK)
            inside = offsets < counts[index]
            tl.store(targets[index] + offsets, tl.load(sources[index] + offsets, inside).to(tl.float32), inside)
        block -= tl.cdiv(tl.cast(counts[index], tl.int64), BLOCK)
