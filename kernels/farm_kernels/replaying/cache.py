"""Keeps a function's replays by signature, and sends each call to one of them or to the function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
import triton
from torch.compiler import is_dynamo_compiling

from farm_kernels.replaying.recording import DECLINED, Recorder, thread
from farm_kernels.replaying.signatures import NoSignatureError, describe, guard_for, with_distinct_tensors
from farm_kernels.replaying.torch_internals import dispatch_modes, is_any_autocast_enabled, is_transforming
from farm_kernels.replaying.triton_internals import is_watched

Function = TypeVar("Function", bound=Callable[..., Any])
Signature = tuple[Any, ...]

IS_ENABLED = not triton.knobs.runtime.interpret  # the interpreter's launches need what `for_interpreter` sets up
MOST_SIGNATURES = 4096  # of each function
_CALLS_FOR_A_RECORDING = 16  # which take about as long as it does


class _Replay(NamedTuple):
    function: Callable[..., Any]
    guard: Callable[..., tuple[Any, ...] | None] | None = None
    setting: Signature = ()  # that the guard does not see


_NO_REPLAY = _Replay(lambda *inputs: DECLINED)


class _Cache:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.replays: dict[Signature, Any] = {}  # or a list: the pairs of inputs whose distances join the signature
        self.last = _NO_REPLAY  # a model's layers mostly repeat one signature, so this one is tried first
        self._calls: dict[Signature, int] = {}
        self._calls_before_recording = 1

    def call(self, args: Sequence[Any], setting: Signature) -> Any:
        parts: list[Any] = [setting]
        inputs: list[Any] = []
        try:
            describe(args, parts, inputs)
        except (NoSignatureError, RuntimeError):  # some kinds of tensor have no strides or address
            parts.clear()
        if not parts:
            return self._function(*args)
        signature = whole = tuple(parts)
        replay = self.replays.get(signature)
        if type(replay) is list:
            whole = _with_distances(signature, replay, inputs)
            replay = self.replays.get(whole)
        if replay is None:
            return self._learn(args, signature, whole)
        self.last = replay
        result = replay.function(*inputs)
        return self._function(*args) if result is DECLINED else result

    def _learn(self, args: Sequence[Any], signature: Signature, whole: Signature) -> Any:
        """Runs a call that has no replay. The `whole` signature has the distances too, if any are known to matter."""
        if len(self._calls) >= MOST_SIGNATURES:  # shapes keep changing, so most recordings would never repay
            self._calls.clear()
            self._calls_before_recording = _CALLS_FOR_A_RECORDING
        calls = self._calls.pop(whole, 0)
        if calls < self._calls_before_recording:
            result = self._function(*args)
            self._calls[whole] = calls + 1
            return result
        inputs: list[Any] = []
        args = with_distinct_tensors(args, set())
        describe(args, [], inputs)
        recorder = Recorder(inputs)
        result, replay = recorder.record(self._function, args)
        if len(self.replays) >= MOST_SIGNATURES - 1:
            self.replays.clear()
        if recorder.distances:
            self.replays[signature] = recorder.distances
            signature = _with_distances(signature, recorder.distances, inputs)
        guard = None if recorder.distances else guard_for(args)
        self.replays[signature] = _Replay(replay, guard, signature[0]) if replay else _NO_REPLAY
        return result

    def clear(self) -> None:
        self.replays.clear()
        self._calls.clear()
        self.last, self._calls_before_recording = _NO_REPLAY, 1


_CACHES: list[_Cache] = []


def replayed(function: Function) -> Function:
    """For a function of positional arguments whose only effects are torch's functions, `launch` and `apply`."""
    cache = _Cache(function)
    _CACHES.append(cache)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if is_dynamo_compiling() or not IS_ENABLED:  # other tracers bring a dispatch mode, or tensors with no signature
            return function(*args)
        # A recorder, a dispatch mode and a profiler must each see every step.
        if thread.recorder or dispatch_modes() or is_watched() or is_transforming():
            return function(*args)
        setting = len(args), torch.is_grad_enabled(), is_any_autocast_enabled() and _autocast_dtypes()
        replay, guard, its_setting = cache.last
        if not (inputs := guard and setting == its_setting and guard(*args)):
            return cache.call(args, setting)
        result = replay(*inputs)
        return function(*args) if result is DECLINED else result

    return cast(Function, call)


def forget_replays() -> None:
    """Call it after changing anything else that a family decides by, such as its table of configs."""
    for cache in _CACHES:
        cache.clear()


def _with_distances(signature: Signature, pairs: list[tuple[int, int]], inputs: list[Any]) -> Signature:
    return signature, *[inputs[second].data_ptr() - inputs[first].data_ptr() for first, second in pairs]


def _autocast_dtypes() -> tuple[Any, ...]:
    return tuple([torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cuda", "cpu")])
