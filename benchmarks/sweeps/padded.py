"""A kernel that can be made to waste a known share of its work, whether arithmetic or memory bounds it."""

import torch
import triton
import triton.language as tl

import farm

PERCENT_WASTED = 0
_BLOCK = 1024


@triton.jit
def decay_kernel(x_ptr: tl.tensor, y_ptr: tl.tensor, blocks: tl.tensor, steps: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at)
    for _ in range(steps):
        x *= 0.9990234375
    tl.store(y_ptr + at, x)


@farm.benchmark(tolerance=1e-4)
def padded(blocks: int, steps: int) -> farm.Inputs:
    return farm.Inputs(torch.randn(blocks * _BLOCK), steps)


padded.reference("torch")(lambda x, steps: x * 0.9990234375**steps)


@padded.provider("triton")
def decay(x: torch.Tensor, steps: int) -> torch.Tensor:
    y, blocks = torch.empty_like(x), len(x) // _BLOCK
    decay_kernel[(blocks * (100 + PERCENT_WASTED) // 100,)](x, y, blocks, steps, _BLOCK)
    return y
