"""What a --timed-by function is given in place of the thing to time. It learns how that thing is to be called."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from farm.adapters.timed_calls.messages import Timing
from farm.errors import BadInput
from farm.measuring import warning_texts
from farm.measuring.checking import trees
from farm.measuring.compat import torch_internals

if TYPE_CHECKING:
    from farm.adapters.timed_calls.measuring import CallTimer

_DEVICE_TYPES = ("cuda", "cpu")


class Interpreted(BaseException):
    def __init__(self, timing: Timing) -> None:
        self.timing = timing


class _Calls:
    """The first call's arguments, and the last one's modes, since a warm-up may lie outside those."""

    def __init__(self, function: Callable[..., Any], timer: "CallTimer") -> None:
        self.bound: Callable[[], object] | None = None
        self.has_backward = False  # that the timing function runs, and not the thing itself
        self._function, self._timer, self._is_inside = function, timer, False

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        self.has_grad, self.is_inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        self.casts = {kind: torch.get_autocast_dtype(kind) for kind in _DEVICE_TYPES if torch.is_autocast_enabled(kind)}
        is_first, self.bound = not self.bound, self.bound or functools.partial(self._function, *args, **kwargs)
        self._is_inside = True
        try:
            if is_first and self._timer.may_not_time and (first := self._timer.call_once(self.bound)).failure:
                raise Interpreted(first)  # a thousand more calls would take hours
            return self._function(*args, **kwargs)
        finally:
            self._is_inside = False

    def note_backward(self) -> None:
        self.has_backward |= not self._is_inside


def _stand_in_for(function: Callable[..., Any], calls: _Calls) -> Any:
    """A model has methods too, such as `eval`, which return it."""
    if inspect.isroutine(function):
        return functools.wraps(function)(lambda *args, **kwargs: calls.call(*args, **kwargs))

    class StandIn:
        __call__ = staticmethod(calls.call)
        __class__ = type(function)  # type: ignore[assignment]  # for `isinstance`

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(function, name, value)

        def __getattr__(self, name: str) -> Any:
            if not inspect.ismethod(found := getattr(function, name)):
                return found
            return lambda *args, **kwargs: self if (result := found(*args, **kwargs)) is function else result

    return StandIn()


def run_and_time(timer: "CallTimer", run: Callable[[Any], Any], function: Callable[..., Any]) -> tuple[Any, Timing]:
    """What the timing function returns, and farm's time for the thing as that function called it."""
    calls = _Calls(function, timer)
    with torch_internals.noticing_backward(calls.note_backward):
        returned = run(_stand_in_for(function, calls))
    if (forward := calls.bound) is None:
        raise BadInput("--timed-by: the function never called its first argument")
    for kind, dtype in calls.casts.items():
        forward = torch.autocast(kind, dtype)(forward)
    with torch.inference_mode(calls.is_inference), torch.set_grad_enabled(calls.has_grad):
        both = _with_backward(forward) if calls.has_backward else None
        timing = timer.time_function(both or forward, "cold", None, True)
    if both and timing.taken:
        warnings = [*timing.taken.warnings, warning_texts.WITH_BACKWARD]
        timing = replace(timing, taken=replace(timing.taken, warnings=warnings))
    return returned, timing


def _with_backward(forward: Callable[[], object]) -> Callable[[], object] | None:
    """None if nothing in its output has a gradient. It changes no `.grad`."""
    outputs = list(trees.differentiable(forward()).values())
    if not (leaves := [node.variable for node in trees.graph_nodes(outputs) if hasattr(node, "variable")]):
        return None
    upstream = [torch.randn_like(one) for one in outputs]

    def both() -> object:
        again = list(trees.differentiable(forward()).values())
        return torch.autograd.grad(again, leaves, upstream, retain_graph=True, allow_unused=True)

    return both
