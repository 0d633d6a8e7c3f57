"""A benchmark of your own: a Triton softmax against torch's. Run it with `farm run examples/softmax.toml`."""

import torch
import triton
import triton.language as tl

import farm


@triton.jit
def softmax_kernel(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0).to(tl.int64) * cols + columns
    x = tl.load(x_ptr + offsets, columns < cols, other=-float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x))
    tl.store(y_ptr + offsets, weights / tl.sum(weights), columns < cols)


@farm.benchmark
def softmax(rows: int, cols: int = 4096, dtype: torch.dtype = torch.float16) -> farm.Inputs:
    """Softmax over each row."""
    x = torch.randn(rows, cols, dtype=dtype)
    return farm.Inputs(x, bytes=2 * x.nbytes)


@softmax.reference("torch")
def eager(x):
    return x.softmax(-1)


@softmax.provider("triton")
def fused(x):
    rows, cols = x.shape
    if cols > 32768:
        raise farm.Skip("a row must fit in one block")
    y = torch.empty_like(x)
    softmax_kernel[(rows,)](x, y, cols, triton.next_power_of_2(cols))
    return y


@softmax.provider("copy", check=False)
def memory_limit(x):
    return x.clone()
