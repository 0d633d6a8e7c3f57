"""A softmax, and three that are slow for the reason that each is named for."""

import torch
import triton
import triton.language as tl

import farm


@triton.jit
def softmax_rows(x_ptr: tl.tensor, out_ptr: tl.tensor, rows: int, COLUMNS: tl.constexpr, STEP: tl.constexpr) -> None:
    """An odd STEP visits every column once."""
    columns = tl.arange(0, COLUMNS) * STEP % COLUMNS if STEP > 1 else tl.arange(0, COLUMNS)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * COLUMNS + columns)
        weights = tl.exp(x - tl.max(x))
        tl.store(out_ptr + row * COLUMNS + columns, weights / tl.sum(weights))


def launch(x: torch.Tensor, programs: int | None = None, step: int = 1, warps: int = 8) -> torch.Tensor:
    out = torch.empty_like(x)
    softmax_rows[(programs or len(x),)](x, out, *x.shape, step, num_warps=warps)
    return out


@farm.benchmark
def softmax(rows: int, columns: int = 8192) -> farm.Inputs:
    return farm.Inputs(torch.randn(rows, columns))


softmax.reference("torch")(lambda x: x.softmax(-1))
softmax.provider("plain")(launch)
softmax.provider("uncoalesced")(lambda x: launch(x, step=129))
softmax.provider("spilling")(lambda x: launch(x, warps=1))
softmax.provider("too_few_programs")(lambda x: launch(x, programs=16))
