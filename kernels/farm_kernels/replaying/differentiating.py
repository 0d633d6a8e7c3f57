"""Autograd functions at the least cost to the host."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from farm_kernels.replaying.recording import thread, unrecorded
from farm_kernels.replaying.torch_internals import assume_constant_result, bare_apply, is_transforming


def apply(function: Any, *args: Any) -> Any:
    """`function.apply(*args)`, which is one step of a replay. Where no gradient is wanted, only its forward pass."""
    if torch.compiler.is_compiling():
        if is_exporting():  # which would silently cut the gradient. A backward pass through the bare operator raises
            return function.forward(_NoBackward(len(args)), *args)
        return function.apply(*_distinct(args))
    if is_transforming():
        return function.apply(*args)
    if not is_differentiated(*args):
        return function.forward(FunctionCtx(), *args)
    result = unrecorded(function.apply, *args)
    if thread.recorder is not None:
        unrecorded(thread.recorder.add_call, bare_apply(function), args, {}, result)
    return result


class _NoBackward:
    """In place of an autograd function's context."""

    def __init__(self, inputs: int) -> None:
        self.needs_input_grad = (False,) * inputs

    def save_for_backward(self, *tensors: torch.Tensor | None) -> None:
        pass


def _distinct(args: tuple[Any, ...]) -> list[Any]:
    """torch.compile cannot trace an autograd function that is given one tensor twice."""
    return [
        one[...] if isinstance(one, torch.Tensor) and any(one is other for other in args[:place]) else one
        for place, one in enumerate(args)
    ]


@assume_constant_result
def is_exporting() -> bool:
    """If Dynamo traced the call, torch 2.11 would say so under torch.compile too."""
    return torch.compiler.is_exporting()


def is_differentiated(*args: Any) -> bool:
    """Also in forward mode, which an autograd function refuses, and a plain launch would ignore."""
    if not torch.compiler.is_compiling() and is_transforming():
        return True
    return torch.is_grad_enabled() and any(isinstance(one, torch.Tensor) and one.requires_grad for one in args)


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """With torch's own, a derivative of the gradient may leave out this function's terms, with no error."""

    @functools.wraps(backward)
    def call(ctx: Any, *gradients: Any) -> Any:
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            raise NotImplementedError("farm's kernels have no second derivative (create_graph)")
        return backward(ctx, *gradients)

    return call
