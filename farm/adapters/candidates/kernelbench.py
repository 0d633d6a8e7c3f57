"""A problem of KernelBench: `Model`, `get_inputs` and `get_init_inputs`. A candidate has `ModelNew`.

The weights are no inputs, and never change, since that format lets a candidate prepare them as it is constructed.
"""

import copy
import itertools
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

_WIDEST = 8  # past the limits of Hardtanh and ReLU6


class InAnyDtype:
    """The model, in the dtype of its inputs. For the truth, they are finer."""

    def __init__(self, model: torch.nn.Module, dtype: torch.dtype) -> None:
        self.model, self._dtype = model, dtype

    def __call__(self, *inputs: Any) -> Any:
        floats = (one.dtype for one in inputs if isinstance(one, torch.Tensor) and one.is_floating_point())
        given = next(floats, self._dtype)
        return (self.model if given == self._dtype else copy.deepcopy(self.model).to(given))(*inputs)


def benchmark_of(
    problem: ModuleType, dtype: torch.dtype, seed: int, device: Device, compiles: bool = False
) -> Benchmark:
    model, draws = constructed(problem.Model, problem, dtype, seed, device), itertools.count()
    is_identity: bool | None = None

    def make_inputs(**_: Any) -> Inputs:
        """ReLU does nothing to `torch.rand`, so that doing nothing would pass. Later draws then have a wider range."""
        nonlocal is_identity
        inputs = _converted(problem.get_inputs(), dtype, device)
        if not next(draws):
            return Inputs(*inputs)
        if is_identity is None:
            is_identity = _returns_an_input(model, inputs)
        return Inputs(*(trees.map_tensors(_widened, inputs) if is_identity else inputs))

    benchmark = Benchmark(make_inputs)
    benchmark.reference(REFERENCE)(InAnyDtype(model, dtype))
    if compiles:  # the model, as its user would
        benchmark.provider(COMPILED)(torch.compile(model))
    return benchmark


@torch.no_grad()
def _returns_an_input(model: torch.nn.Module, inputs: Any) -> bool:
    copies = trees.copies(inputs)
    with torch.device("cpu"):  # the default in any other call
        output = model(*copies)
    alike = (one for one in trees.tensors(inputs) if one.is_floating_point() and one.layout == torch.strided)
    is_dense = isinstance(output, torch.Tensor) and output.layout == torch.strided
    return is_dense and any(one.dtype == output.dtype and torch.equal(one, output) for one in alike)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor).uniform_(-_WIDEST, _WIDEST).mul_(tensor) if tensor.is_floating_point() else tensor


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
    weights = _weights_of(made(problem.Model))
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
    return all(_is_equal(own, weights[name]) for name, own in _namesakes(module, weights))


def _is_equal(own: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(own, other.to(own.device))


def _load(module: torch.nn.Module, weights: Weights, prefix: str = "") -> None:
    for name, own in _namesakes(module, weights, prefix):
        if not _is_equal(own, weights[name]):  # a constant may be an expanded view, which cannot be written
            own.copy_(weights[name])


def _namesakes(module: torch.nn.Module, weights: Weights, prefix: str = "") -> list[tuple[str, torch.Tensor]]:
    own = {prefix + name: one for name, one in _weights_of(module).items()}
    return [(name, one) for name, one in own.items() if name in weights and one.shape == weights[name].shape]


def _weights_of(module: torch.nn.Module) -> Weights:
    """Also what the state dict leaves out: buffers that are not persistent, and plain attributes."""
    plain = {
        f"{path}.{name}".removeprefix("."): one.detach()
        for path, part in module.named_modules()
        for name, one in (*vars(part).items(), *part.named_buffers(recurse=False))
        if type(one) is torch.Tensor and one.layout == torch.strided
    }
    return plain | module.state_dict()


def constructed(kind: Any, problem: ModuleType, dtype: torch.dtype, seed: int, device: Device) -> torch.nn.Module:
    with device.torch_device:  # some weights take seconds to draw on a CPU
        device.seed(seed)
        arguments = _converted(problem.get_init_inputs(), dtype, device)
        device.seed(seed)
        return kind(*arguments).to(device.torch_device, dtype)


def _converted(items: Any, dtype: torch.dtype, device: Device) -> Any:
    return trees.map_tensors(lambda one: one.to(device.torch_device, dtype if one.is_floating_point() else None), items)
