"""A point of a `perf_report` plot. Its function makes its own inputs, and times with farm's timers."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from farm.adapters.modules import Location
from farm.adapters.perf_report import PerfReport
from farm.adapters.timed_calls.measuring import CallTimer
from farm.adapters.timed_calls.messages import MADE_UP, Outcome, Timing
from farm.adapters.timed_calls.timers import TimedCall, Timers
from farm.measuring.benchmark_group import INTERPRETED
from farm.measuring.devices import Device
from farm.measuring.failures import classify
from farm.measuring.flags import Flags
from farm.measuring.protocol import Checked, Failure, Loaded, Rechecked, Round, Value


class LineTimers:
    """Notes what a line times."""

    def __init__(self, device: Device, is_scout: bool, location: Location) -> None:
        self.seen: list[Timing] | None = None
        self.failure: Failure | None = None  # of a timed call, which the line may have caught
        self._timer = CallTimer(device, is_scout)
        self.decorators = Timers(self._handle, self._timer.outcome_of, location.timed_by).install(location.name)

    def _handle(self, call: TimedCall) -> Outcome:
        if self.seen is None:
            return self._timer.outcome_of(call)
        try:
            self.seen.append(timing := call.measure(self._timer))
        except Exception as error:
            self.failure = classify(error, None)
            raise
        return timing.outcome if timing.taken else MADE_UP


class ScriptGroup:
    """It has no reference, and so nothing to check."""

    def __init__(self, plot: PerfReport, params: dict[str, Any], seed: int, device: Device, timers: LineTimers) -> None:
        self._plot, self._params, self._seed, self._device, self._timers = plot, params, seed, device, timers
        self._function, self._flags = plot.function, Flags.capture()

    def describe(self) -> Loaded:
        return Loaded(None, [], {}, {}, None)

    def rehearse(self, name: str, mode: str, config: str) -> None:
        self._call(name)

    def find_truth(self, mode: str, is_last_try: bool) -> None:
        raise Failure("error", "a script has no reference")

    def check(self, name: str, mode: str, config: str, timer: str, cache: str) -> Checked:
        launches, started = self._device.interpreted_launches(), time.perf_counter()
        returned = self._call(name)
        took_s = time.perf_counter() - started
        if self._device.interpreted_launches() > launches:
            return Checked(False, None, took_s, INTERPRETED)
        return Checked(False, None, took_s, own_round=self._round(returned))

    def sample(
        self, name: str, mode: str, config: str, count: int, seconds: float, compilations: Callable[[], int]
    ) -> Round:
        """The function takes a round each time that it is called."""
        if not (taken := self._round(self._call(name))).samples_us:
            raise Failure("error", "it timed one call at first, but not when it was called again")
        return taken

    def recheck(self, name: str, mode: str, config: str, is_timed: bool) -> Rechecked:
        return Rechecked(is_done=True, rel_error=None)

    def profile(self, name: str, mode: str, config: str, label: str) -> None:
        with self._device.profiling(label):
            self._call(name)

    def wrap(self, name: str, decorator: Callable[[Any], Any]) -> None:
        self._function = decorator(self._function)

    def _call(self, name: str) -> Any:
        self._flags.apply()
        self._device.seed(self._seed)
        self._device.step_aside()
        self._timers.seen, self._timers.failure = [], None
        returned = self._function(**self._plot.arguments(self._params, name))
        self._device.synchronize()
        return returned

    def _round(self, returned: Any) -> Round:
        """It has samples if the function timed exactly one call. Those of several go with the value."""
        seen, value = self._timers.seen or [], Value(_values(returned), str(self._plot.settings.ylabel or ""))
        if self._timers.failure and not seen:  # its value only stands for that
            raise self._timers.failure
        if len(seen) == 1 and seen[0].taken:
            return replace(seen[0].taken, value=replace(value, with_launches_us=seen[0].with_launches_us))
        return Round("", "", value=replace(value, calls_us=[one.taken.samples_us for one in seen if one.taken]))


def _values(returned: Any) -> tuple[float | None, float | None, float | None]:
    """As perf_report reads them: one number, or three."""
    try:
        value, low, high = returned
    except TypeError:
        value, low, high = returned, None, None
    except ValueError:
        raise Failure("error", f"it must return a number or three, not {returned!r:.200}") from None
    try:
        numbers = [math.nan if one is None else float(one) for one in (value, low, high)]
    except (TypeError, ValueError):
        raise Failure("error", f"it must return a number or three, not {returned!r:.200}") from None
    if not math.isfinite(numbers[0]):
        raise Failure("skipped", f"it returned {value!r}, which the script would not draw")
    value, low, high = (one if math.isfinite(one) else None for one in numbers)
    return value, low, high
