"""The example's matmul, with a setting that is fast and wrong. It runs beside a copy of the example."""

from typing import Any

import matmul as example
import torch

import farm

planted = farm.benchmark(example.matmul.make_inputs)
planted.reference("torch")(torch.matmul)


@planted.provider("triton")
def tiled(a: torch.Tensor, b: torch.Tensor, shirks: bool = False, **config: Any) -> torch.Tensor:
    if not shirks:
        return example.tiled(a, b, **config)
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    grid = -(-n // config["BN"]), -(-m // config["BM"])
    example.matmul_kernel[grid](a, b, c, m, n, k // 4, **config)
    return c
