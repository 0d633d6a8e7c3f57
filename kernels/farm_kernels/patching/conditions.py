"""When our kernels compute just what a layer does. A model may be moved or wrapped later, so each call asks again."""

import functools

import torch
from torch.autograd import forward_ad

from farm_kernels.arguments import FLOAT_DTYPES
from farm_kernels.launching import INTERPRETED

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def kernels_take(first: torch.Tensor, *others: torch.Tensor | None) -> bool:
    if not _is_plain(first) or not kernels_run_on(first.device):
        return False
    # torch has no public way to ask about vmap and its kin.
    if torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    return all(one is None or (_is_plain(one) and one.device == first.device) for one in others)


def kernels_run_on(device: torch.device) -> bool:
    if device.type == "cuda":
        return _is_ampere_or_later(device.index)
    return INTERPRETED and device.type == "cpu"


def refuse_second_derivative(output: torch.Tensor) -> torch.Tensor:
    """Otherwise `torch.autograd.grad` of a gradient could leave out this layer's terms, with no error."""
    if not torch.compiler.is_compiling() and output.grad_fn is not None:
        output.grad_fn.register_prehook(_refuse_create_graph)
    return output


def _refuse_create_graph(_: object) -> None:
    if torch.is_grad_enabled():
        raise NotImplementedError("a layer that farm_kernels.patch changed has no second derivative (create_graph)")


def _is_plain(tensor: torch.Tensor) -> bool:
    if type(tensor) not in PLAIN_TENSORS or tensor.layout != torch.strided or tensor.is_nested:
        return False
    return tensor.dtype in FLOAT_DTYPES and forward_ad.unpack_dual(tensor).tangent is None


@torch.compiler.assume_constant_result
def _is_ampere_or_later(index: int) -> bool:
    return _major_version(index) >= 8


@functools.cache
def _major_version(index: int) -> int:
    return 0 if torch.version.hip else torch.cuda.get_device_capability(index)[0]
