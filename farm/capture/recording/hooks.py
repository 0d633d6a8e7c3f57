"""Sees every operator and Triton launch of this process, on any thread."""

import atexit
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from farm.capture import compat
from farm.capture.recording import origins
from farm.capture.recording.recorder import Recorder
from farm.measuring.compat.torch_internals import OperatorMode

_COMPILED = "it runs kernels that torch.compile generated; --eager captures the operators that they stand for"
_GRAPH = "a CUDA graph's operators are counted once, as it is captured, and not each time that it is replayed"
_is_composite = functools.cache(lambda operator: compat.is_overload(operator) and compat.is_composite(operator))


class _Hooks(OperatorMode):
    def __init__(self, recorder: Recorder, steps: list[int] | None) -> None:
        super().__init__()
        self._recorder, self._steps = recorder, steps
        self._step, self._optimizer = 1, 0
        self._thread = threading.local()

    @property
    def _is_recording(self) -> bool:
        is_wanted = not self._steps or self._steps[0] <= self._step <= self._steps[1]
        return is_wanted and not getattr(self._thread, "is_paused", False) and not compat.is_tracing()

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._is_recording:
            return operator(*args, **kwargs)
        if compat.is_overload(operator) and any(map(compat.dispatches_itself, types)):
            return NotImplemented  # so that the operators that it calls come by here
        if _is_composite(operator):
            compat.push_mode(self)
            try:
                return compat.call_composite(operator, args, kwargs)
            finally:
                compat.pop_mode()
        result = self.paused(operator, *args, **kwargs)  # a custom operator's Triton launches are part of it
        self._recorder.add_operator(operator, args, kwargs, result)
        return result

    def paused(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        was_paused, self._thread.is_paused = getattr(self._thread, "is_paused", False), True
        try:
            return function(*args, **kwargs)
        finally:
            self._thread.is_paused = was_paused

    def launch(self, run: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_recording and not kwargs.get("warmup"):
            named = dict(zip(inspect.signature(kernel.fn).parameters, args, strict=False)) | kwargs
            self._recorder.add_launch(kernel, {name: one for name, one in named.items() if name != "warmup"})
        return self.paused(run, kernel, *args, **kwargs)

    def note(self, name: str, problem: str, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._is_recording:
            self._recorder.add_problem(name, problem)
        return run(*args, **kwargs)

    def run_thread(self, run: Callable[..., Any], /, *args: Any) -> Any:
        """Autograd's threads take the mode from whoever calls `backward`, but Python's start with none."""
        compat.push_mode(self)
        try:
            return run(*args)
        finally:
            compat.pop_mode()

    def count_step(self, optimizer: Any, *_: Any) -> None:
        self._optimizer = self._optimizer or id(optimizer)
        self._step += id(optimizer) == self._optimizer


def install(folder: str, steps: list[int] | None) -> None:
    hooks = _Hooks(Recorder(folder), steps)
    compat.hide_from_compiler(_Hooks.__torch_dispatch__)
    origins.watch_definitions()
    compat.wrap_triton(hooks.launch, hooks.paused)
    compat.wrap_compiling(hooks.paused)
    compat.wrap_compiled_graphs(functools.partial(hooks.note, "a compiled graph", _COMPILED))
    compat.wrap(torch.cuda.CUDAGraph, "replay", functools.partial(hooks.note, "CUDAGraph.replay", _GRAPH))
    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]
    threading.Thread._bootstrap_inner = lambda thread: hooks.run_thread(start_thread, thread)  # type: ignore[attr-defined]
    if steps:
        register_optimizer_step_post_hook(hooks.count_step)
    compat.push_mode(hooks)
    atexit.register(compat.pop_mode)
