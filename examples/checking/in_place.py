"""An operator that works in place. The reference changes `residual`, so every provider must change it alike."""

import torch
import triton
import triton.language as tl

import farm

EPS = 1e-6


@farm.benchmark
def add_rms_norm(rows: int = 64, cols: int = 1000, dtype: torch.dtype = torch.float16) -> farm.Inputs:
    x, residual = (torch.randn(rows, cols, dtype=dtype) for _ in range(2))
    return farm.Inputs(x, residual, bytes=4 * x.nbytes)


@add_rms_norm.reference("torch")
def in_two_steps(x: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(residual.add_(x), x.shape[-1:], eps=EPS)


@triton.jit
def add_rms_norm_kernel(
    x_ptr: tl.tensor, residual_ptr: tl.tensor, y_ptr: tl.tensor, cols: tl.tensor, eps: tl.tensor, BLOCK: tl.constexpr
) -> None:
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * cols + columns, columns < cols
    total = tl.load(x_ptr + at, inside, other=0.0).to(tl.float32) + tl.load(residual_ptr + at, inside, other=0.0)
    tl.store(residual_ptr + at, total, inside)
    tl.store(y_ptr + at, total * tl.rsqrt(tl.sum(total * total) / cols + eps), inside)


@add_rms_norm.provider("triton")
def fused(x: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    y, (rows, cols) = torch.empty_like(x), x.shape
    add_rms_norm_kernel[(rows,)](x, residual, y, cols, EPS, triton.next_power_of_2(cols))
    return y
