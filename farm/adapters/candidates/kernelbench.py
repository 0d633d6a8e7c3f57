"""A problem of KernelBench: `Model`, `get_inputs` and `get_init_inputs`. A candidate has `ModelNew`.

The weights are no inputs, and never change, since that format lets a candidate prepare them as it is constructed.
"""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import torch

from farm.adapters.candidates.manifest import COMPILED, REFERENCE
from farm.api import Benchmark, Inputs
from farm.measuring.checking import trees
from farm.measuring.devices import Device
from farm.measuring.protocol import Failure

Weights = dict[str, torch.Tensor]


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


def models_of(
    candidate: ModuleType, problem: ModuleType, dtype: torch.dtype, seed: int, device: Device
) -> Iterator[torch.nn.Module]:
    """The candidate with each way of getting the reference's weights, until one is right.

    Only its answer can tell whether it has drawn other weights, or has folded or packed the right ones.
    """
    if not hasattr(candidate, "ModelNew"):
        raise Failure("error", "it defines no ModelNew")

    def made(kind: Any) -> torch.nn.Module:
        return constructed(kind, problem, dtype, seed, device)

    yield made(candidate.ModelNew)
    weights = made(problem.Model).state_dict()
    if _agrees(made(candidate.ModelNew), weights):  # a new one, since a call may change buffers
        return
    with _loading_layers(candidate.ModelNew, weights):
        model = made(candidate.ModelNew)
    agrees = _agrees(model, weights)
    yield model
    if not agrees:
        _load(model, weights)
        yield model


def _loading_layers(kind: type, weights: Weights) -> AbstractContextManager[Any]:
    """Each layer gets its weights as a model of this kind takes it in, so that what is made from them is right too."""

    def load(owner: torch.nn.Module, name: str, layer: torch.nn.Module | None) -> None:
        if isinstance(owner, kind) and layer is not None:
            _load(layer, weights, f"{name}.")

    return torch.nn.modules.module.register_module_module_registration_hook(load)


def _agrees(module: torch.nn.Module, weights: Weights) -> bool:
    return all(torch.equal(own, weights[name]) for name, own in _namesakes(module, weights))


def _load(module: torch.nn.Module, weights: Weights, prefix: str = "") -> None:
    for name, own in _namesakes(module, weights, prefix):
        own.copy_(weights[name])


def _namesakes(module: torch.nn.Module, weights: Weights, prefix: str = "") -> list[tuple[str, torch.Tensor]]:
    own = module.state_dict(prefix=prefix)
    return [(name, one) for name, one in own.items() if name in weights and one.shape == weights[name].shape]


def constructed(kind: Any, problem: ModuleType, dtype: torch.dtype, seed: int, device: Device) -> torch.nn.Module:
    with device.torch_device:  # some weights take seconds to draw on a CPU
        device.seed(seed)
        arguments = _converted(problem.get_init_inputs(), dtype, device)
        device.seed(seed)
        return kind(*arguments).to(device.torch_device, dtype)


def _converted(items: Any, dtype: torch.dtype, device: Device) -> Any:
    return trees.map_tensors(lambda one: one.to(device.torch_device, dtype if one.is_floating_point() else None), items)
