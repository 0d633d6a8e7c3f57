"""SwiGLU's forward kernel alone, with its tile as keyword arguments."""

import torch
from torch.nn.functional import linear, silu

import farm
from farm_kernels.swiglu.configs import Config
from farm_kernels.swiglu.forward import swiglu_forward
from farm_kernels.swiglu.product import engine_loads, launch_product

_CHUNK_COLUMNS = 64


@farm.benchmark
def hidden(b: int, i: int, h: int, dtype: torch.dtype = torch.bfloat16) -> farm.Inputs:
    return farm.Inputs(torch.randn(b, i, dtype=dtype), torch.randn(2, h, i, dtype=dtype) * i**-0.5, flops=4 * b * i * h)


@hidden.reference("torch")
def eager(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return silu(linear(x, weights[0])) * linear(x, weights[1])


@hidden.provider("triton")
def fused(
    x: torch.Tensor,
    weights: torch.Tensor,
    rows: int = 64,
    columns: int = 128,
    depth: int = 64,
    warps: int = 4,
    stages: int = 4,
    resident: int = 1,
) -> torch.Tensor:
    config = Config(rows, columns, depth, warps, stages, max(columns // _CHUNK_COLUMNS, 1), resident=resident)
    first, output = weights[0], x.new_empty(len(x), weights.shape[1])
    by_engine = engine_loads(x, list(weights), len(first))
    launch_product(swiglu_forward, config, by_engine, x, first, weights.stride(0), None, None, output, None, 0)
    return output
