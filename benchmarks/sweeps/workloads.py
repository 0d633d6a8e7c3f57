"""Everyday kernels in plain Triton, each beside torch's, for measuring farm itself."""

import torch
import triton
import triton.language as tl
from torch.nn import functional

import farm

CANDIDATES = [
    triton.Config({"BM": rows, "BN": columns, "BK": 64}, num_warps=warps, num_stages=stages)
    for rows, columns, warps in [(64, 64, 4), (64, 128, 4), (128, 64, 4), (128, 128, 4), (128, 128, 8), (128, 256, 8)]
    for stages in (2, 3, 4)
]


@triton.jit
def softmax_kernel(x_ptr: tl.tensor, y_ptr: tl.tensor, COLS: tl.constexpr, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * COLS + columns
    x = tl.load(x_ptr + at, columns < COLS, other=-float("inf")).to(tl.float32)
    powers = tl.exp(x - tl.max(x))
    tl.store(y_ptr + at, powers / tl.sum(powers), columns < COLS)


@triton.jit
def add_kernel(x_ptr: tl.tensor, y_ptr: tl.tensor, sum_ptr: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sum_ptr + at, tl.load(x_ptr + at, at < n) + tl.load(y_ptr + at, at < n), at < n)


@triton.jit
def matmul_kernel(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    c_ptr: tl.tensor,
    n: tl.tensor,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """The tiles divide the sizes."""
    rows = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(0, K, BK):
        inner = start + tl.arange(0, BK)
        a, b = tl.load(a_ptr + rows * K + inner[None, :]), tl.load(b_ptr + inner[:, None] * n + columns)
        total = tl.dot(a, b, total)
    tl.store(c_ptr + rows * n + columns, total)


tuned_matmul_kernel = triton.autotune(CANDIDATES, key=["K"])(matmul_kernel)


@farm.benchmark
def softmax(rows: int, cols: int, dtype: torch.dtype = torch.float16) -> farm.Inputs:
    x = torch.randn(rows, cols, dtype=dtype)
    return farm.Inputs(x, bytes=2 * x.nbytes)


@softmax.provider("triton")
def triton_softmax(x: torch.Tensor) -> torch.Tensor:
    y, block = torch.empty_like(x), triton.next_power_of_2(x.shape[1])
    softmax_kernel[(len(x),)](x, y, x.shape[1], block, num_warps=min(max(block // 512, 1), 16))
    return y


@farm.benchmark
def add(kibi: int) -> farm.Inputs:
    x, y = (torch.randn(1024 * kibi, dtype=torch.float16) for _ in range(2))
    return farm.Inputs(x, y, bytes=3 * x.nbytes)


@add.provider("triton")
def triton_add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    total = torch.empty_like(x)
    add_kernel[(triton.cdiv(len(x), 2048),)](x, y, total, len(x), 2048)
    return total


@farm.benchmark
def matmul(m: int, n: int, k: int) -> farm.Inputs:
    a, b = torch.randn(m, k, dtype=torch.float16), torch.randn(k, n, dtype=torch.float16)
    return farm.Inputs(a, b, bytes=a.nbytes + b.nbytes + 2 * m * n, flops=2 * m * n * k)


@matmul.provider("triton")
def triton_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    matmul_kernel[(n // 128, m // 128)](a, b, c, n, k, 128, 128, 64, num_warps=4, num_stages=3)
    return c


@matmul.provider("autotuned")
def autotuned_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    tuned_matmul_kernel[lambda tiles: (n // tiles["BN"], m // tiles["BM"])](a, b, c, n, k)
    return c


softmax.reference("torch")(lambda x: functional.softmax(x, -1))
add.reference("torch")(torch.add)
matmul.reference("torch")(torch.matmul)
