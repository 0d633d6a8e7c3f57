"""Changes to Triton's interpreter. Closing `patches` undoes them all.

Watching launches needs only Triton's public names. Each patch of a private name is left out where that name is gone.
"""

import functools
import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any
from unittest import mock

import torch

from farm.api import Skip

BeforeLaunch = Callable[[list[torch.Tensor], int], None]


def watch_interpreter(patches: ExitStack, before_launch: BeforeLaunch) -> None:
    """Calls `before_launch(tensors, programs)` for each kernel that Triton's interpreter is about to run."""
    quicken_interpreter(patches)
    _apply(patches, _keep_scalar_masks_boolean, _index_with_new_numpy, _take_the_first_candidate, _refuse_libdevice)
    if not _apply(patches, functools.partial(_watch_launches, before_launch=before_launch)):
        warnings.warn("farm cannot see this Triton's interpreter launch kernels, so it will time them", stacklevel=1)


def quicken_interpreter(patches: ExitStack) -> None:
    """Spares it work that changes no result, and that takes most of its time."""
    _apply(patches, _patch_language_once, _skip_overflow_tests, _remember_dtypes)


def _apply(patches: ExitStack, *changes: Callable[[ExitStack], None]) -> bool:
    """Each is made whole or not at all. Returns whether all were made."""
    made = 0
    for change in changes:
        with suppress(ImportError, AttributeError, TypeError), ExitStack() as own:
            change(own)
            patches.enter_context(own.pop_all())
            made += 1
    return made == len(changes)


def _patch(patches: ExitStack, owner: Any, name: str, value: Any) -> None:
    patches.enter_context(mock.patch.object(owner, name, value))


def _interpreted_kernel_type() -> Any:
    import triton

    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = True
        return type(triton.jit(lambda: None))


def _watch_launches(patches: ExitStack, before_launch: BeforeLaunch) -> None:
    kernel_type = _interpreted_kernel_type()
    run = kernel_type.run

    def watched(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("warmup"):
            before_launch(list(_tensors_in((*args, *kwargs.values()))), _count_programs(kernel, args, kwargs))
        try:
            return run(kernel, *args, **kwargs)
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:  # it wraps an error once for each device function
                cause = cause.__cause__
            if isinstance(cause, NotImplementedError) and "interpreter" in str(cause):
                raise Skip(f"{cause}, so this needs a GPU") from None
            raise

    _patch(patches, kernel_type, "run", watched)


def _tensors_in(values: tuple[Any, ...]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors_in(value)
        elif isinstance(tensor := getattr(value, "base", value), torch.Tensor):  # a descriptor has a base
            yield tensor


def _count_programs(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    grid = kwargs.get("grid", ())
    if not callable(grid):
        return math.prod(grid)
    try:
        parameters = inspect.signature(kernel.fn).parameters
        defaults = {name: one.default for name, one in parameters.items()}
        return math.prod(grid(defaults | dict(zip(parameters, args, strict=False)) | kwargs))
    except Exception:  # if the grid is at fault, the launch will say so
        return 1


def _take_the_first_candidate(patches: ExitStack) -> None:
    """Timing an autotuner's candidates needs a driver. With every time equal, the first is chosen."""
    from triton.runtime import Autotuner

    _patch(patches, Autotuner, "do_bench", staticmethod(lambda _launch, quantiles, **_: [0.0] * len(quantiles)))
    with suppress(AttributeError):  # those times must not be stored for a kernel that is not interpreted
        _patch(patches, Autotuner, "check_disk_cache", lambda _self, _key, _configs, bench: bench())


def _refuse_libdevice(patches: ExitStack) -> None:
    """Its functions return None there, or fail as if the kernel were at fault."""
    from triton.language.extra import libdevice
    from triton.language.extra.cuda import libdevice as of_cuda

    def refuse(*_: Any, **__: Any) -> None:
        raise NotImplementedError("Triton's interpreter lacks libdevice")

    for module in (libdevice, of_cuda):
        names = [name for name, one in vars(module).items() if inspect.isfunction(one)]
        patches.enter_context(mock.patch.dict(vars(module), dict.fromkeys(names, refuse)))


def _keep_scalar_masks_boolean(patches: ExitStack) -> None:
    """It gives a comparison its operands' type, so `vector & (scalar < n)` is a mask of integers, which 3.9 refuses."""
    from triton.language import int1
    from triton.runtime.interpreter import interpreter_builder

    splat = interpreter_builder.create_splat

    def splat_keeping_booleans(*args: Any) -> Any:
        with suppress(AttributeError, IndexError):
            if args[-1].data.dtype == bool:
                args[-1].dtype = int1
        return splat(*args)

    _patch(patches, interpreter_builder, "create_splat", splat_keeping_booleans)


def _index_with_new_numpy(patches: ExitStack) -> None:
    """In Triton 3.6, a scalar's `__index__` fails from numpy 2.4 on."""
    import triton
    from triton.runtime import interpreter

    if not triton.__version__.startswith("3.6."):
        return
    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_for_new_numpy(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    _patch(patches, interpreter, "_patch_lang_tensor", patch_tensor_for_new_numpy)


def _skip_overflow_tests(patches: ExitStack) -> None:
    """It tests each sum and product of integers for overflow, and drops the outcome unless `debug` is set."""
    from triton.runtime.interpreter import interpreter_builder as builder

    _patch(patches, builder, "options", replace(builder.options, sanitize_overflow=builder.options.debug))


def _remember_dtypes(patches: ExitStack) -> None:
    from triton.language import uint64
    from triton.runtime import interpreter

    look_up = functools.cache(interpreter._get_np_dtype)
    _patch(
        patches, interpreter, "_get_np_dtype", lambda dtype: look_up(uint64 if dtype.scalar.is_ptr() else dtype.scalar)
    )


def _patch_language_once(patches: ExitStack) -> None:
    """For each launch, and not again at each call of a device function."""
    from triton import language
    from triton.runtime import interpreter

    kernel_type = _interpreted_kernel_type()
    run, patch = kernel_type.run, interpreter._patch_lang
    if len(inspect.signature(patch).parameters) != 1:
        return
    patched: dict[Any, Any] = {}  # in the present launch: by a module, and by the parts of the language that it sees

    def patch_once(function: Any) -> Any:
        if (module := id(function.__globals__)) not in patched:
            seen = frozenset(one for one in function.__globals__.values() if one is language or one is language.core)
            if seen not in patched:
                patched[seen] = patch(function)
            patched[module] = patched[seen]
        return patched[module]

    def run_patching_once(*args: Any, **kwargs: Any) -> Any:
        interpreter._patch_lang = patch_once
        try:
            return run(*args, **kwargs)
        finally:
            interpreter._patch_lang = patch
            patched.clear()

    _patch(patches, kernel_type, "run", run_patching_once)
