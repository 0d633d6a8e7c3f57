"""Autograd functions at the least cost to the host."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from farm_kernels.replaying.recording import thread, unrecorded
from farm_kernels.replaying.torch_internals import bare_apply, is_transforming


def apply(function: Any, *args: Any) -> Any:
    """`function.apply(*args)`, which is one step of a replay. Where no gradient is wanted, only its forward pass."""
    if torch.compiler.is_compiling() or is_transforming():
        return function.apply(*args)
    if not (torch.is_grad_enabled() and any(isinstance(one, torch.Tensor) and one.requires_grad for one in args)):
        return function.forward(FunctionCtx(), *args)
    result = unrecorded(function.apply, *args)
    if thread.recorder is not None:
        unrecorded(thread.recorder.add_call, bare_apply(function), args, {}, result)
    return result


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """torch's, which has nothing to do unless the backward pass is itself being differentiated."""
    guarded = torch.autograd.function.once_differentiable(backward)

    @functools.wraps(backward)
    def call(ctx: Any, *gradients: Any) -> Any:
        return guarded(ctx, *gradients) if torch.is_grad_enabled() else backward(ctx, *gradients)

    return call
