"""What a --timed-by function is given in place of the thing to time. It learns how that thing is to be called."""

import enum
import functools
import inspect
import numbers
import statistics
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch

from farm.adapters.timed_calls.messages import MOST_WAYS, Timing
from farm.errors import BadInput
from farm.measuring import warning_texts
from farm.measuring.checking import trees
from farm.measuring.compat import torch_internals
from farm.measuring.protocol import Round

if TYPE_CHECKING:
    from farm.adapters.timed_calls.measuring import CallTimer

_DEVICE_TYPES = ("cuda", "cpu")
_MOST_OWN_CALLS = 40  # whose times are kept
_OTHER_WORK, _SLACK_US = 3, 200  # a cold cache, a profiler or a busy host explains less than this factor and margin


class Interpreted(BaseException):
    def __init__(self, timing: Timing) -> None:
        self.timing = timing


@dataclass
class _Way:
    """Of calling the thing: the first such call's arguments, and the last one's modes, as a warm-up may lack those."""

    bound: Callable[[], object]
    count: int = 0
    has_backward: bool = False  # that the timing function runs, and not the thing itself
    host_us: deque[float] = field(default_factory=lambda: deque(maxlen=_MOST_OWN_CALLS))  # of the last calls

    def note_call(self) -> None:
        self.count += 1
        self._has_grad, self._is_inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        self._casts = {one: torch.get_autocast_dtype(one) for one in _DEVICE_TYPES if torch.is_autocast_enabled(one)}

    def time(self, timer: "CallTimer", is_main: bool) -> Timing:
        forward = self.bound
        for kind, dtype in self._casts.items():
            forward = torch.autocast(kind, dtype)(forward)
        with torch.inference_mode(self._is_inference), torch.set_grad_enabled(self._has_grad):
            both = _with_backward(forward) if self.has_backward else None
            timing = timer.time_function(both or forward, "cold", None, with_launches=is_main)
        if both:
            return _warned(timing, warning_texts.WITH_BACKWARD)
        is_warm_up = self.count == 1 and not is_main
        if timing.taken and not is_warm_up and self._did_other_work(timing.taken):
            own = Round("wall", "warm", list(self.host_us), list(self.host_us), warnings=[warning_texts.OWN_CALLS])
            return Timing(own, timing.first_call_s)
        return timing

    def _did_other_work(self, repeated: Round) -> bool:
        """Than farm's calls, as when the timing function empties a cache before each of its own."""
        if repeated.waits_for_gpu:  # so its own calls also waited for what it had queued before them
            return False
        repeated_us = max(map(statistics.median, (repeated.samples_us, repeated.host_us)))
        has_grown = repeated.timer == "wall" and repeated_us > _OTHER_WORK * max(self.host_us) + _SLACK_US
        return has_grown or min(self.host_us) > _OTHER_WORK * repeated_us + _SLACK_US


class _Calls:
    def __init__(self, function: Callable[..., Any], timer: "CallTimer") -> None:
        self.ways: dict[Hashable, _Way] = {}  # by the form of the arguments
        self._function, self._timer, self._is_inside = function, timer, False
        self._last: _Way | None = None

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        is_first = not self.ways
        if (form := _form_of((args, kwargs))) not in self.ways:
            if len(self.ways) > MOST_WAYS:
                self.ways.popitem()
            self.ways[form] = _Way(functools.partial(self._function, *args, **kwargs))
        self._last = way = self.ways[form]
        way.note_call()
        self._is_inside, started = True, time.perf_counter()
        try:
            if is_first and self._timer.may_not_time:
                return self._first_call(way)
            return self._function(*args, **kwargs)
        finally:
            way.host_us.append(1e6 * (time.perf_counter() - started))
            self._is_inside = False

    def _first_call(self, way: _Way) -> Any:
        returned = []
        if (first := self._timer.call_once(lambda: returned.append(way.bound()))).failure:
            raise Interpreted(first)  # a thousand more calls would take hours
        return returned[0]

    def note_backward(self) -> None:
        if self._last and not self._is_inside:
            self._last.has_backward = True


def _form_of(value: Any) -> Hashable:
    """The same for copies of a tensor, which a timing function may take turns with to keep the cache cold."""
    if isinstance(value, tuple | list):
        return tuple(map(_form_of, value))
    if isinstance(value, dict):
        return tuple(value), *map(_form_of, value.values())
    if isinstance(value, numbers.Number | str | torch.dtype | enum.Enum):
        return repr(value)
    if isinstance(value, torch.Tensor) and value.is_nested:
        return value.numel(), value.dtype
    is_array = hasattr(type(value), "shape") and hasattr(type(value), "dtype")
    return (tuple(value.shape), value.dtype) if is_array else id(value)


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
    """What the timing function returns, and farm's times for the thing in each way that that function called it."""
    calls = _Calls(function, timer)
    with torch_internals.noticing_backward(calls.note_backward):
        returned = run(_stand_in_for(function, calls))
    if not (ways := list(calls.ways.values())):
        raise BadInput("--timed-by: the function never called its first argument")
    main = max(reversed(range(len(ways))), key=lambda at: ways[at].count)
    timings = [way.time(timer, is_main=at == main) for at, way in enumerate(ways)]
    timing = next((one for one in timings if one.failure), timings[main])
    if len(ways) > 1 and timing.taken:
        timing = replace(timing, calls_us=[one.outcome.samples_us for one in timings])
        timing = _warned(timing, warning_texts.TOO_MANY_WAYS if len(ways) > MOST_WAYS else warning_texts.SEVERAL_WAYS)
    return returned, timing


def _warned(timing: Timing, warning: str) -> Timing:
    taken = timing.taken
    return replace(timing, taken=taken and replace(taken, warnings=[*taken.warnings, warning]))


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
