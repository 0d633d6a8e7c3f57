"""The einsum benchmarks, with a provider whose choices can be forced, as in forced="rows=128 engine=false"."""

import functools
import json
from typing import Any

import torch
from copying import copy_of

import farm
from farm_kernels.einsum import benchmark, configs
from farm_kernels.einsum.running import contract
from farm_kernels.einsum.shifting import launch_shift


@functools.cache
def overrides(forced: str) -> configs.Overrides:
    pairs = (pair.split("=") for pair in forced.split())
    return configs.Overrides(**{name: json.loads(value) for name, value in pairs})


def triton(spec: str, a: torch.Tensor, b: torch.Tensor, out_shape: Any, tables: Any, forced: str = "") -> torch.Tensor:
    return contract(spec, a, b, out_shape, tables or {}, overrides(forced))


def cuda(
    x: torch.Tensor, shifts: torch.Tensor, threads: int = configs.SHIFT_THREADS, items: int = configs.SHIFT_ITEMS
) -> torch.Tensor:
    if not x.is_cuda:
        raise farm.Skip("shift needs a GPU")
    return launch_shift(x, shifts, 1, threads, items)


def tunable(built_in: Any, ours: Any) -> Any:
    copy = copy_of(built_in, [name for name in built_in.providers if name != ours.__name__])
    copy.provider(ours.__name__)(ours)
    return copy


product = tunable(benchmark.einsum_product, triton)
attention = tunable(benchmark.einsum_attention, triton)
convolution = tunable(benchmark.einsum_convolution, triton)
shift_convolution = tunable(benchmark.einsum_shift_convolution, triton)
shift = tunable(benchmark.shift, cuda)
