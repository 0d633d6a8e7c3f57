"""A point of a `perf_report` script. Its function makes its own inputs, and `do_bench` gives it farm's timer."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import triton.testing

from farm.adapters.perf_report import PerfReport
from farm.measuring.benchmark_group import INTERPRETED
from farm.measuring.devices import Device
from farm.measuring.flags import Flags
from farm.measuring.protocol import Checked, Failure, Loaded, Rechecked, Round, Value
from farm.measuring.timing.timers import Plain
from farm.statistics import quantile

_SAMPLES, _FEWEST_SAMPLES, _SECONDS = 40, 3, 0.25
_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


class DoBench:
    """Takes the place of Triton's, before the script imports it. In a scout it only calls once."""

    def __init__(self, device: Device, is_scout: bool) -> None:
        self.seen: list[Round | None] = []  # for each of the script's own calls
        self._device, self._is_scout = device, is_scout
        triton.testing.do_bench = self

    def __call__(
        self,
        fn: Callable[[], object],
        warmup: float = 25,
        rep: float = 100,
        grad_to_none: Iterable[Any] | None = None,
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        **_of_other_versions: Any,
    ) -> Any:
        launches = self._device.interpreted_launches()
        fn()
        is_pointless = self._is_scout or self._device.interpreted_launches() > launches
        taken = None if is_pointless else self._time(Plain(fn, list(grad_to_none or ())))
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("triton."):  # else an autotuner asked
            self.seen.append(taken)
        times_ms = [sample / 1e3 for sample in taken.samples_us] if taken else [1.0]
        if quantiles is None:
            return _SUMMARIES[return_mode](times_ms)
        found = [quantile(sorted(times_ms), share) for share in quantiles]
        return found[0] if len(found) == 1 else found

    def _time(self, work: Plain) -> Round | None:
        try:
            return self._round(work, "gpu") or self._round(work, "wall")  # a line may run on the CPU
        finally:
            self._device.step_aside()

    def _round(self, work: Plain, timer_name: str) -> Round | None:
        timer = self._device.make_timer(timer_name, "cold")
        taken = timer.take(work, _SAMPLES, _SECONDS)
        if 0 < len(taken.samples_us) < _FEWEST_SAMPLES:
            more = timer.take(work, _FEWEST_SAMPLES - len(taken.samples_us), math.inf)
            if more.timer != taken.timer:  # samples of two timers do not mix
                return more
            taken.samples_us += more.samples_us
            taken.host_us += more.host_us
        return taken if taken.samples_us else None


class ScriptGroup:
    """It has no reference, and so nothing to check."""

    def __init__(self, plot: PerfReport, params: dict[str, Any], seed: int, device: Device, do_bench: DoBench) -> None:
        self._plot, self._params, self._seed, self._device, self._do_bench = plot, params, seed, device, do_bench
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
            raise Failure("error", "it called do_bench once at first, but not when it was called again")
        return taken

    def recheck(self, name: str, mode: str, config: str, is_timed: bool) -> Rechecked:
        return Rechecked(is_done=True, rel_error=None)

    def call_again(self, name: str, mode: str, config: str, around: AbstractContextManager[None]) -> None:
        with around:
            self._call(name)

    def wrap(self, name: str, decorator: Callable[[Any], Any]) -> None:
        self._function = decorator(self._function)

    def _call(self, name: str) -> Any:
        self._flags.apply()
        self._device.seed(self._seed)
        self._device.step_aside()
        self._do_bench.seen.clear()
        returned = self._function(**self._plot.arguments(self._params, name))
        self._device.synchronize()
        return returned

    def _round(self, returned: Any) -> Round:
        """It has samples if the function called `do_bench` exactly once."""
        seen = self._do_bench.seen
        taken = (seen[0] if len(seen) == 1 else None) or Round("", "")
        return replace(taken, value=Value(_values(returned), str(self._plot.settings.ylabel or "")))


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
