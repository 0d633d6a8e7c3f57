"""A point of a `perf_report` script. Its function makes its own inputs, and `do_bench` gives it farm's timer."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import triton.testing

from farm.scripts import Plot
from farm.statistics import quantile
from farm_workers.measuring.devices import Device
from farm_workers.measuring.flags import Flags
from farm_workers.measuring.group import INTERPRETED
from farm_workers.measuring.protocol import Checked, Failure, Loaded, Round, Scripted
from farm_workers.measuring.timers import Plain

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
        self.seen: list[list[Round]] = []  # for each of the script's own calls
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
        rounds = [] if is_pointless else self._time(Plain(fn, list(grad_to_none or ())))
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("triton."):  # else an autotuner asked
            self.seen.append(rounds)
        times_ms = [sample / 1e3 for taken in rounds for sample in taken.samples_us] or [1.0]
        if quantiles is None:
            return _SUMMARIES[return_mode](times_ms)
        found = [quantile(sorted(times_ms), share) for share in quantiles]
        return found[0] if len(found) == 1 else found

    def _time(self, work: Plain) -> list[Round]:
        try:
            return self._rounds(work, "gpu") or self._rounds(work, "wall")  # a line may run on the CPU
        finally:
            self._device.step_aside()

    def _rounds(self, work: Plain, timer_name: str) -> list[Round]:
        timer = self._device.make_timer(timer_name, "cold")
        rounds = [timer.take(work, _SAMPLES, _SECONDS)]
        if 0 < len(rounds[0].samples_us) < _FEWEST_SAMPLES:
            rounds.append(timer.take(work, _FEWEST_SAMPLES - len(rounds[0].samples_us), math.inf))
        return [taken for taken in rounds if taken.samples_us]


class ScriptedGroup:
    def __init__(self, plot: Plot, params: dict[str, Any], seed: int, device: Device, do_bench: DoBench) -> None:
        self._plot, self._params, self._seed, self._device, self._do_bench = plot, params, seed, device, do_bench
        self._flags = Flags.capture()

    def describe(self) -> Loaded:
        return Loaded(None, [], {}, {}, None)

    def rehearse(self, name: str, *_: str) -> Any:
        self._flags.apply()
        self._device.seed(self._seed)
        self._device.step_aside()
        self._do_bench.seen.clear()
        returned = self._plot.function(**self._plot.arguments(self._params, name))
        self._device.synchronize()
        return returned

    def check(self, name: str, *_: str) -> Checked:
        launches, started = self._device.interpreted_launches(), time.perf_counter()
        returned = self.rehearse(name)
        took_s = time.perf_counter() - started
        if self._device.interpreted_launches() > launches:
            return Checked(False, None, took_s, INTERPRETED)
        seen = self._do_bench.seen
        label = str(self._plot.settings.ylabel or "")
        return Checked(
            False, None, took_s, scripted=Scripted(_values(returned), label, seen[0] if len(seen) == 1 else [])
        )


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
