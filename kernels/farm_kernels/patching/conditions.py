"""When our kernels compute just what a layer does. A model may be moved or wrapped later, so each call asks again."""

import functools

import torch
from torch.autograd import forward_ad

from farm_kernels.arguments import FLOAT_DTYPES, has_negative_bit
from farm_kernels.bypassing import PLAIN_TENSORS
from farm_kernels.launching import INTERPRETED
from farm_kernels.replaying import is_exporting
from farm_kernels.replaying.torch_internals import assume_constant_result


def kernels_take(first: torch.Tensor, *others: torch.Tensor | None) -> bool:
    if not _is_plain(first) or not kernels_run_on(first.device):
        return False
    # torch has no public way to ask about vmap and its kin.
    if torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    if torch.compiler.is_compiling() and is_exporting():
        return False
    return all(one is None or (_is_plain(one) and one.device == first.device) for one in others)


def kernels_run_on(device: torch.device) -> bool:
    if device.type == "cuda":
        return _is_ampere_or_later(device.index)
    return INTERPRETED and device.type == "cpu"


def _is_plain(tensor: torch.Tensor) -> bool:
    if type(tensor) not in PLAIN_TENSORS or tensor.layout != torch.strided or tensor.is_nested:
        return False
    is_dual = forward_ad.unpack_dual(tensor).tangent is not None
    return tensor.dtype in FLOAT_DTYPES and not (is_dual or has_negative_bit(tensor))


@assume_constant_result
def _is_ampere_or_later(index: int) -> bool:
    return _major_version(index) >= 8


@functools.cache
def _major_version(index: int) -> int:
    return 0 if torch.version.hip else torch.cuda.get_device_capability(index)[0]
