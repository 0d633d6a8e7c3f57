"""A problem of KernelBench: `Model`, `get_inputs` and `get_init_inputs`. A candidate has `ModelNew`.

The weights are no inputs, and never change, since that format lets a candidate prepare them as it is constructed.
"""

import copy
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from farm.adapters.candidates.manifest import COMPILED, REFERENCE
from farm.api import Benchmark, Inputs
from farm.measuring.checking import trees
from farm.measuring.devices import Device
from farm.measuring.protocol import Failure


def benchmark_of(
    problem: ModuleType, dtype: torch.dtype, seed: int, device: Device, compiles: bool = False
) -> Benchmark:
    model = constructed(problem.Model, problem, dtype, seed, device)

    def forward(*inputs: Any) -> Any:
        given = next((one.dtype for one in inputs if isinstance(one, torch.Tensor) and one.is_floating_point()), dtype)
        return (model if given == dtype else copy.deepcopy(model).to(given))(*inputs)  # for the truth, they are finer

    benchmark = Benchmark(lambda **_: Inputs(*_converted(problem.get_inputs(), dtype, device)))
    benchmark.reference(REFERENCE)(forward)
    if compiles:  # the model, as its user would
        benchmark.provider(COMPILED)(torch.compile(model))
    return benchmark


def function_of(
    candidate: ModuleType, problem: ModuleType, dtype: torch.dtype, seed: int, device: Device
) -> Callable[..., Any]:
    """It is constructed under the reference's seed. If it draws its weights otherwise, it gets them by name."""
    if not hasattr(candidate, "ModelNew"):
        raise Failure("error", "it defines no ModelNew")
    weights, drawn = constructed(problem.Model, problem, dtype, seed, device).state_dict(), _next_random(device)
    model = constructed(candidate.ModelNew, problem, dtype, seed, device)
    own = model.state_dict()
    alike = {name: one for name, one in weights.items() if name in own and own[name].shape == one.shape}
    # If it has drawn as much and in the same order, any difference is its own packing or folding.
    if _next_random(device) != drawn or [name for name in own if name in alike] != list(alike):
        model.load_state_dict(alike, strict=False)
    return model


def _next_random(device: Device) -> list[float]:
    return torch.rand(4, device=device.torch_device).tolist()


def constructed(kind: Any, problem: ModuleType, dtype: torch.dtype, seed: int, device: Device) -> torch.nn.Module:
    with device.torch_device:  # some weights take seconds to draw on a CPU
        device.seed(seed)
        arguments = _converted(problem.get_init_inputs(), dtype, device)
        device.seed(seed)
        return kind(*arguments).to(device.torch_device, dtype)


def _converted(items: Any, dtype: torch.dtype, device: Device) -> Any:
    return trees.map_tensors(lambda one: one.to(device.torch_device, dtype if one.is_floating_point() else None), items)
