"""Keeps a function's replays by signature, and sends each call to one of them or to the function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
import triton

from farm_kernels.replaying.recording import DECLINED, Recorder, thread
from farm_kernels.replaying.signatures import NoSignatureError, describe, with_distinct_tensors
from farm_kernels.replaying.torch_internals import dispatch_modes, is_any_autocast_enabled, is_transforming
from farm_kernels.replaying.triton_internals import is_watched

Function = TypeVar("Function", bound=Callable[..., Any])
# By signature: a replay; or the pairs of inputs whose distances must join the signature; or None, if it was met once.
Replays = dict[tuple[Any, ...], Any]

IS_ENABLED = not triton.knobs.runtime.interpret  # the interpreter's launches need what `for_interpreter` sets up
MOST_SIGNATURES = 4096  # of each function
_ALL: list[Replays] = []


def replayed(function: Function) -> Function:
    """For a function of positional arguments whose only effects are torch's functions, `launch` and `apply`."""
    replays: Replays = {}
    _ALL.append(replays)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if torch.compiler.is_compiling() or not IS_ENABLED:
            return function(*args)
        # A recorder, a dispatch mode and a profiler must each see every step.
        if thread.recorder or dispatch_modes() or is_transforming() or is_watched():
            return function(*args)
        parts = [torch.is_grad_enabled(), is_any_autocast_enabled() and _autocast_dtypes()]
        inputs: list[Any] = []
        try:
            describe(args, parts, inputs)
        except (NoSignatureError, RuntimeError):  # some kinds of tensor have no strides or address
            parts.clear()
        if not parts:
            return function(*args)
        signature = tuple(parts)
        replay = replays.get(signature)
        if type(replay) is list:
            replay = replays.get(_with_distances(signature, replay, inputs))
        if replay is None:
            return _learn(function, args, inputs, signature, replays)
        result = replay(*inputs)
        return function(*args) if result is DECLINED else result

    return cast(Function, call)


def forget_replays() -> None:
    """Call it after changing anything else that a family decides by, such as its table of configs."""
    for replays in _ALL:
        replays.clear()


def _learn(
    function: Callable[..., Any], args: Sequence[Any], inputs: list[Any], signature: tuple[Any, ...], replays: Replays
) -> Any:
    """Recording takes as long as many calls, so it waits until a signature comes again."""
    if len(replays) >= MOST_SIGNATURES - 1:
        replays.clear()
    pairs = replays.get(signature)
    whole = _with_distances(signature, pairs, inputs) if type(pairs) is list else signature
    if whole not in replays:
        result = function(*args)
        replays[whole] = None
        return result
    args, inputs = with_distinct_tensors(args, set()), []
    describe(args, [], inputs)
    recorder = Recorder(inputs)
    result, replay = recorder.record(function, args)
    if recorder.distances:
        replays[signature] = recorder.distances
        signature = _with_distances(signature, recorder.distances, inputs)
    replays[signature] = replay or _decline
    return result


def _with_distances(signature: tuple[Any, ...], pairs: list[tuple[int, int]], inputs: list[Any]) -> tuple[Any, ...]:
    return signature, *[inputs[second].data_ptr() - inputs[first].data_ptr() for first, second in pairs]


def _autocast_dtypes() -> tuple[Any, ...]:
    return tuple([torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cuda", "cpu")])


def _decline(*inputs: Any) -> object:
    return DECLINED
