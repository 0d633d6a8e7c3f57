"""What replaying needs of torch beyond its documented behaviour."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])

is_any_autocast_enabled = torch._C._is_any_autocast_enabled
dispatch_modes = torch._C._len_torch_dispatch_stack
_has_transforms = torch._C._are_functorch_transforms_active


def assume_constant_result(function: Function) -> Function:
    """The one in `torch.compiler` imports all of Dynamo, which takes over a second, to set this mark."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def is_transforming() -> bool:
    """Under `torch.func` or forward-mode autograd, tensors carry more than their signature shows."""
    return _has_transforms() or forward_ad._current_level >= 0


def bare_getter(current_device: Callable[[], int]) -> Callable[[], int]:
    """Without the Python in which torch's own starts CUDA, which a recording has done."""
    return torch._C._cuda_getDevice if getattr(current_device, "__module__", "") == "torch.cuda" else current_device


def allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    """Takes tuples of sizes and strides, and a dtype. The device must be current. Inductor's code allocates so too."""
    guards = getattr(torch._C._dynamo, "guards", None)
    if direct := getattr(guards, f"_empty_strided_{device.type}", None):
        return direct
    return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)


def tensor_guard(tensors: list[torch.Tensor]) -> Callable[..., bool] | None:
    """Dynamo's test that as many other tensors have these types, dtypes, devices, shapes, strides and requires_grad."""
    sizes, strides = [list(one.shape) for one in tensors], [list(one.stride()) for one in tensors]
    try:
        guards: Any = torch._C._dynamo.guards
        return guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check
    except (AttributeError, TypeError):
        return None


@functools.cache
def bare_apply(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply`, without the Python that prepares its arguments for `torch.func`."""
    return super(torch.autograd.Function, function).apply


def ensure_context() -> None:
    """Descriptors are made with the driver, which needs a context. Autograd's thread may have none yet."""
    torch.cuda.is_current_stream_capturing()  # any call to the runtime gives it one
