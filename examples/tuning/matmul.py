"""A Triton matmul whose tiles are keyword arguments, so that a matrix can tune them."""

import torch
import triton
import triton.language as tl

import farm


@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(0, k, BK):
        inner = start + tl.arange(0, BK)
        a = tl.load(a_ptr + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), other=0.0)
        b = tl.load(b_ptr + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(c_ptr + rows * n + columns, total, (rows < m) & (columns < n))


@farm.benchmark
def matmul(m: int, n: int, k: int, dtype: torch.dtype = torch.float16) -> farm.Inputs:
    return farm.Inputs(torch.randn(m, k, dtype=dtype), torch.randn(k, n, dtype=dtype), flops=2 * m * n * k)


matmul.reference("torch")(torch.matmul)


@matmul.provider("triton")
def tiled(a, b, BM=64, BN=64, BK=32, num_warps=4, num_stages=3):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    grid = triton.cdiv(n, BN), triton.cdiv(m, BM)
    matmul_kernel[grid](a, b, c, m, n, k, BM, BN, BK, num_warps=num_warps, num_stages=num_stages)
    return c
