"""Three faults of Triton's interpreter, which our launches avoid with or without a farm worker.

It holds bf16 as integers, and so computes it wrongly, with no error. It makes `vector & (scalar < n)` a mask of
integers, which Triton 3.9 then refuses. And in Triton 3.6, a scalar cannot bound a loop from numpy 2.4 on.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
import triton
import triton.language as tl


def for_interpreter(launch: Callable[..., Any], outputs_like: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the kernels fp32 in place of bf16, and rounds their outputs to the dtypes of `outputs_like`."""

    @functools.wraps(launch)
    def interpreted_launch(*args: Any) -> Any:
        with corrected_interpreter():
            outputs = launch(*map(_widened, args))
        if not any(map(_has_bf16, args)):
            return outputs
        likes = outputs_like(*args)
        if isinstance(outputs, torch.Tensor):
            return outputs.to(likes.dtype)
        return type(outputs)(one.to(like.dtype) for one, like in zip(outputs, likes, strict=True))

    return interpreted_launch


@contextmanager
def corrected_interpreter() -> Iterator[None]:
    with _boolean_masks(), _scalars_as_indices():
        yield


def _scalars_as_indices() -> AbstractContextManager[Any]:
    if not triton.__version__.startswith("3.6."):
        return nullcontext()
    from triton.runtime import interpreter

    patch_tensor = interpreter._patch_lang_tensor

    def patch_with_index(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    return mock.patch.object(interpreter, "_patch_lang_tensor", patch_with_index)


def _boolean_masks() -> AbstractContextManager[Any]:
    try:
        from triton.runtime.interpreter import interpreter_builder

        splat = interpreter_builder.create_splat
    except (ImportError, AttributeError):  # these names are private
        return nullcontext()

    def splat_keeping_booleans(block_type: Any, scalar: Any) -> Any:
        if scalar.data.dtype == bool:
            scalar.dtype = tl.int1
        return splat(block_type, scalar)

    return mock.patch.object(interpreter_builder, "create_splat", splat_keeping_booleans)


def _has_bf16(argument: Any) -> bool:
    if isinstance(argument, list):
        return any(map(_has_bf16, argument))
    return getattr(argument, "dtype", argument) is torch.bfloat16


def _widened(argument: Any) -> Any:
    if not _has_bf16(argument):
        return argument
    if isinstance(argument, list):
        return [_widened(one) for one in argument]
    return argument.float() if isinstance(argument, torch.Tensor) else torch.float32
