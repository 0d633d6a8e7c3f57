"""Replaces the functions that scripts time with. Each call goes to a handler, whose outcome the script gets."""

import base64
import functools
import inspect
import io
import math
import os
import pickle
import statistics
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

import triton.testing

from farm.adapters.patching import replace_everywhere
from farm.adapters.timed_calls.generators import keeping_random_state
from farm.adapters.timed_calls.messages import MADE_UP, Outcome, Timing
from farm.errors import BadInput, unknown
from farm.library_paths import is_installed
from farm.measuring.compat import torch_timer
from farm.measuring.compat.import_hooks import when_imported
from farm.statistics import quantile

if TYPE_CHECKING:
    from farm.adapters.timed_calls.measuring import CallTimer

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}
_TUNERS = ("triton.runtime", "torch._inductor")
_MOST_RETURNED = 2**17
_NOTHING = object()


@dataclass(frozen=True)
class TimedCall:
    frame: FrameType  # of its caller
    timer: str
    cache: str
    measure: Callable[["CallTimer"], Timing]
    labels: Any = None  # a Timer's


Handler = Callable[[TimedCall], Outcome]


class Timers:
    """An autotuner's calls, and those within a timed call, are not the script's own, and go to `otherwise`.

    With no `otherwise`, Triton's functions take them: an autotuner may store what it is told.
    A call that has no samples gives `no_time`, in whatever unit the script expects.
    """

    def __init__(
        self, handle: Handler, otherwise: Handler | None, timed_by: Sequence[str], no_time: float = math.nan
    ) -> None:
        self._handle, self._otherwise, self._no_time = handle, otherwise, no_time
        self._tritons = triton.testing.do_bench, triton.testing.do_bench_cudagraph
        self._turn, self._is_handling, self._pid = threading.Lock(), False, os.getpid()
        self._timed_by = [tuple(reference.split(":")) for reference in timed_by]

    def install(self, script: str) -> dict[str, Callable[[Any], Any]]:
        """Returns decorators, by name, for the --timed-by functions that the script of this name defines itself."""
        triton.testing.do_bench, triton.testing.do_bench_cudagraph = self.do_bench, self.do_bench_cudagraph
        when_imported("torch.utils.benchmark", self._patch_timer)
        for module, name in self._timed_by:
            if module.partition(".")[0] not in ("triton", "__main__"):
                when_imported(module, functools.partial(self._patch_function, name))
        return {name: self._timed_function for module, name in self._timed_by if module in (script, "__main__")}

    def close(self) -> None:
        """Lets a call that another thread is in the middle of end, and none begin."""
        self._turn.acquire()

    def do_bench(
        self,
        fn: Callable[[], object],
        warmup: float = 25,
        rep: float = 100,
        grad_to_none: Iterable[Any] | None = None,
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        **_of_other_versions: Any,
    ) -> Any:
        frame = sys._getframe(1)
        if not ((is_own := self._is_own(frame)) or self._otherwise):
            return self._tritons[0](fn, warmup, rep, grad_to_none, quantiles, return_mode)
        call = TimedCall(frame, "gpu", "cold", lambda timer: timer.time_function(fn, "cold", grad_to_none, is_own))
        return _summary(self._outcome(call), quantiles, return_mode, self._no_time)

    def do_bench_cudagraph(
        self,
        fn: Callable[[], object],
        rep: float = 20,
        grad_to_none: Iterable[Any] | None = None,
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
    ) -> Any:
        """A graph's replays have neither launches nor a flush between them."""
        frame = sys._getframe(1)
        if not (self._is_own(frame) or self._otherwise):
            return self._tritons[1](fn, rep, grad_to_none, quantiles, return_mode)
        call = TimedCall(frame, "gpu", "warm", lambda timer: timer.time_function(fn, "warm", grad_to_none, False))
        return _summary(self._outcome(call), quantiles, return_mode, self._no_time)

    def _patch_timer(self, benchmark: ModuleType) -> None:
        initialise, extend = benchmark.Timer.__init__, benchmark.Compare.extend_results

        @functools.wraps(initialise)
        def initialise_and_note(timer: Any, /, *args: Any, **kwargs: Any) -> None:
            initialise(timer, *args, **kwargs)
            timer.farm_labels = torch_timer.task_of(timer)  # a harness may go on to give all its rivals one name

        def measured(timer: Any, most_runs: float, callback: Any = None) -> Any:
            task = torch_timer.task_of(timer)

            def measure(call_timer: "CallTimer") -> Timing:
                with benchmark.set_torch_threads(task.num_threads):
                    return call_timer.time_statement(timer, most_runs)

            outcome = self._outcome(TimedCall(sys._getframe(2), "wall", "warm", measure, timer.farm_labels))
            seconds = [sample / 1e6 for sample in outcome.samples_us]
            for one in seconds if callback else ():
                callback(1, one)
            return benchmark.Measurement(1, seconds or [self._no_time], task)

        def timeit(timer: Any, number: int = 1_000_000) -> Any:
            found = measured(timer, max(number, 1))
            return benchmark.Measurement(number, [statistics.median(found.raw_times) * number], found.task_spec)

        def blocked_autorange(timer: Any, callback: Any = None, min_run_time: float = 0.2) -> Any:
            return measured(timer, math.inf, callback)

        def adaptive_autorange(timer: Any, threshold: float = 0.1, *, callback: Any = None, **_limits: float) -> Any:
            return measured(timer, math.inf, callback)

        def extend_results(table: Any, results: Iterable[Any]) -> None:
            """It cannot print NaN, and leaves a cell without a result empty."""
            extend(table, [one for one in results if not math.isnan(getattr(one, "median", 0))])

        benchmark.Timer.__init__, benchmark.Compare.extend_results = initialise_and_note, extend_results
        for method in (timeit, blocked_autorange, adaptive_autorange):
            setattr(benchmark.Timer, method.__name__, method)

    def _patch_function(self, name: str, module: ModuleType) -> None:
        if not callable(original := getattr(module, name, None)):
            known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
            raise BadInput(f"--timed-by {module.__name__}:{name}: {unknown('function', name, known)}")
        replace_everywhere(module, name, self._timed_function(original))

    def _timed_function(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """Only the function itself knows what to return, and what to pass to the thing that it times. So it runs."""
        first, last = next(iter(inspect.signature(original).parameters), ""), _NOTHING

        @functools.wraps(original)
        def timed(*args: Any, **kwargs: Any) -> Any:
            nonlocal last
            frame, function = sys._getframe(1), args[0] if args else kwargs.get(first)
            if not self._is_own(frame):
                return original(*args, **kwargs)
            if not callable(function):
                raise BadInput(f"--timed-by: the first argument of {original.__name__} is not a function to time")
            returned = _NOTHING

            def run(given: Callable[..., Any]) -> Any:
                return original(given, *args[1:], **kwargs) if args else original(**kwargs | {first: given})

            def measure(timer: "CallTimer") -> Timing:
                from farm.adapters.timed_calls import stand_in  # describing does without torch

                nonlocal returned
                try:
                    returned, timing = stand_in.run_and_time(timer, run, function)
                except stand_in.Interpreted as stopped:
                    return stopped.timing
                return replace(timing, returned=_packed(returned))

            outcome = self._outcome(TimedCall(frame, "gpu", "cold", measure))
            if outcome is MADE_UP or not outcome.samples_us:
                with suppress(Exception):
                    last = self._unseen(run, lambda *_, **__: None) if last is _NOTHING else last
                return self._no_time if last is _NOTHING else _blank(last, self._no_time)
            if returned is _NOTHING:  # it was recorded earlier
                returned = _unpacked(outcome.returned) if outcome.returned else self._unseen(run, function)
            last = returned
            return returned

        return timed

    def _unseen(self, run: Callable[[Any], Any], function: Any) -> Any:
        """Calls within this are not the script's own."""
        self._is_handling = True
        try:
            with keeping_random_state():
                return run(function)
        finally:
            self._is_handling = False

    def _outcome(self, call: TimedCall) -> Outcome:
        if not self._is_own(call.frame):
            with keeping_random_state():
                return self._otherwise(call) if self._otherwise else MADE_UP
        with self._turn:
            return self._unseen(self._handle, call)

    def _is_own(self, frame: FrameType | None) -> bool:
        while frame:
            module = str(frame.f_globals.get("__name__"))
            if frame.f_code is Timers._unseen.__code__ or module.startswith(_TUNERS):
                return False
            if "autotun" in module and is_installed(frame.f_code.co_filename):
                return False
            frame = frame.f_back
        # A backward pass runs on a thread of its own, which Python did not start, while the timed call waits for it.
        is_in_backward = self._is_handling and threading.current_thread().name.startswith("Dummy")
        return os.getpid() == self._pid and not is_in_backward


def _summary(outcome: Outcome, quantiles: Sequence[float] | None, return_mode: str, no_time: float) -> Any:
    times_ms = [sample / 1e3 for sample in outcome.samples_us] or [no_time]
    if quantiles is None:
        return _SUMMARIES[return_mode](times_ms)
    found = [quantile(sorted(times_ms), share) for share in quantiles]
    return found[0] if len(found) == 1 else found


def _packed(value: Any) -> str | None:
    """None if it is too large or cannot be stored. The function then runs again whenever the script does."""
    with suppress(Exception):
        _PlainPickler(buffer := io.BytesIO()).dump(value)
        packed = zlib.compress(buffer.getvalue())
        return base64.b64encode(packed).decode() if len(packed) <= _MOST_RETURNED else None
    return None


class _PlainPickler(pickle.Pickler):
    """A timing function may return the timed call's output too, which must not be copied off the card."""

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "shape") and math.prod(value.shape) > _MOST_RETURNED:
            raise pickle.PicklingError("too large")
        return NotImplemented


def _unpacked(text: str) -> Any:
    return pickle.loads(zlib.decompress(base64.b64decode(text)))


def _blank(value: Any, no_time: float) -> Any:
    """Of the same shape, with `no_time` for every number."""
    if isinstance(value, dict):
        return {key: _blank(item, no_time) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))([_blank(item, no_time) for item in value])
    if hasattr(value, "__dataclass_fields__"):
        return replace(value, **_blank(vars(value), no_time))
    return value * 0 + no_time if hasattr(value, "__float__") and not isinstance(value, bool) else value
