"""The private names of Triton's interpreter. Closing `patches` undoes every change."""

import functools
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch


def quicken_interpreter(patches: ExitStack) -> None:
    """Spares it work that changes no result, and that takes two thirds of its time."""
    from triton.language import uint64
    from triton.runtime import interpreter

    _patch_language_once(patches, interpreter)
    builder, look_up = interpreter.interpreter_builder, functools.cache(interpreter._get_np_dtype)
    # It tests each sum and product of integers for overflow, and drops the outcome unless `debug` is set.
    _patch(patches, builder, "options", replace(builder.options, sanitize_overflow=builder.options.debug))
    _patch(
        patches, interpreter, "_get_np_dtype", lambda dtype: look_up(uint64 if dtype.scalar.is_ptr() else dtype.scalar)
    )


def _patch_language_once(patches: ExitStack, interpreter: Any) -> None:
    """For each launch, and not again at each call of a device function."""
    launch, patch = interpreter.GridExecutor.__call__, interpreter._patch_lang
    patched: dict[int, Any] = {}  # of the present launch, by module

    def patch_once(function: Any) -> Any:
        if (module := id(function.__globals__)) not in patched:
            patched[module] = patch(function)
        return patched[module]

    def launch_patching_once(*args: Any, **kwargs: Any) -> None:
        interpreter._patch_lang = patch_once
        try:
            launch(*args, **kwargs)
        finally:
            interpreter._patch_lang = patch
            patched.clear()

    _patch(patches, interpreter.GridExecutor, "__call__", launch_patching_once)


def watch_interpreter(patches: ExitStack, before_launch: Callable[[list[torch.Tensor], int], None]) -> None:
    """Calls `before_launch(tensors, programs)` for each kernel that Triton's interpreter is about to run."""
    from triton.runtime import autotuner, interpreter

    quicken_interpreter(patches)
    launch = interpreter.GridExecutor.__call__

    def watched(executor: Any, *args: Any, **kwargs: Any) -> None:
        grid = executor.grid
        try:
            grid = grid(dict(zip(executor.arg_names, args, strict=False)) | kwargs) if callable(grid) else grid
        except KeyError:  # it reads an argument that was left at its default
            grid = ()
        arguments = (getattr(value, "base", value) for value in (*args, *kwargs.values()))
        before_launch([value for value in arguments if isinstance(value, torch.Tensor)], math.prod(grid))
        launch(executor, *args, **kwargs)

    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_for_new_numpy(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)  # in Triton 3.6, its __index__ fails from numpy 2.4 on
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    _patch(patches, interpreter.GridExecutor, "__call__", watched)
    _patch(patches, interpreter, "_patch_lang_tensor", patch_tensor_for_new_numpy)
    # Timing candidates needs a driver. With every time equal, the first candidate is checked.
    _patch(patches, autotuner.Autotuner, "_bench", lambda *_, **__: [0.0, 0.0, 0.0])
    _patch(patches, autotuner.Autotuner, "check_disk_cache", lambda _self, _key, _configs, bench: bench())


def _patch(patches: ExitStack, owner: Any, name: str, value: Any) -> None:
    patches.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
