"""The most memory that torch holds on the GPU while a group is checked, over the bytes of its inputs and outputs.

python benchmarks/checking/memory.py
"""

from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

import farm
from farm.measuring.benchmark_group import BenchmarkGroup
from farm.measuring.devices import CudaDevice

ROWS, COLUMNS = 2**15, 2**13


def matrix(dtype: torch.dtype = torch.float16, grad: bool = False) -> torch.Tensor:
    return torch.randn(ROWS, COLUMNS, dtype=dtype, requires_grad=grad)


def ragged(dtype: torch.dtype = torch.float16) -> tuple[torch.Tensor, ...]:
    return (torch.randn(ROWS - int(torch.randint(100, ())), COLUMNS, dtype=dtype),)


def with_constant_weight() -> tuple[torch.Tensor, ...]:
    return matrix(torch.float64), torch.ones(ROWS, COLUMNS, dtype=torch.float64)


CASES: dict[str, tuple[Callable[[], tuple[Any, ...]], Callable[..., Any], str]] = {
    "softmax": (lambda: (matrix(),), lambda x: x.softmax(-1), "fwd"),
    "softmax, both passes": (lambda: (matrix(grad=True),), lambda x: x.softmax(-1), "fwd_bwd"),
    "softmax in fp64": (lambda: (matrix(torch.float64),), lambda x: x.softmax(-1), "fwd"),
    "add in fp32": (lambda: (matrix(torch.float32), matrix(torch.float32)), torch.add, "fwd"),
    "row sums": (lambda: (matrix(),), lambda x: x.sum(-1), "fwd"),
    "row sums in fp64": (lambda: (matrix(torch.float64) * 0.1,), lambda x: x.sum(-1), "fwd"),
    "outer product": (lambda: (torch.randn(ROWS).half(), torch.randn(COLUMNS).half()), torch.outer, "fwd"),
    "in place": (lambda: (matrix(),), torch.sigmoid_, "fwd"),
    "cache write": (lambda: (matrix(), torch.randn(8, COLUMNS).half()), lambda to, new: to[:8].copy_(new), "fwd"),
    "random shapes": (ragged, torch.sigmoid, "fwd"),
    "random shapes in fp64": (lambda: ragged(torch.float64), torch.sigmoid, "fwd"),
    "row sums of random shapes in fp64": (lambda: ragged(torch.float64), lambda x: x.sum(-1), "fwd"),
    "a constant weight in fp64": (with_constant_weight, torch.mul, "fwd"),
    "integers": (lambda: (torch.randint(1000, (ROWS, COLUMNS)),), torch.bitwise_not, "fwd"),
    "ReLU, both passes": (lambda: (matrix(grad=True),), torch.relu, "fwd_bwd"),
    "softmax in fp64, both passes": (lambda: (matrix(torch.float64, grad=True),), lambda x: x.softmax(-1), "fwd_bwd"),
}


def peak_bytes(make_args: Callable[[], tuple[Any, ...]], function: Callable[..., Any], mode: str) -> int:
    benchmark = farm.benchmark(lambda: farm.Inputs(*make_args()))
    benchmark.reference("reference")(function)
    benchmark.provider("rival")(function)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with mock.patch("torch.cuda.reset_peak_memory_stats"):  # farm resets it for each round
        group = BenchmarkGroup(benchmark, {}, 0, device)
        group.find_truth(mode, is_last_try=True)
        for name in benchmark.providers:
            group.check(name, mode, "{}", "gpu", "cold")
            group.sample(name, mode, "{}", 3, 1.0, lambda: 0)
            while not group.recheck(name, mode, "{}", is_timed=True).is_done:
                pass
    return torch.cuda.max_memory_allocated() - before


device = CudaDevice(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
for title, case in CASES.items():
    with device.torch_device:
        args = case[0]()
    own = sum(tensor.nbytes for tensor in (*args, case[1](*args)))
    del args
    peak = peak_bytes(*case)
    print(f"{title}: {peak / 2**20:,.0f} MiB, {peak / own:.2f}× its inputs and output")
