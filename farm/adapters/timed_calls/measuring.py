"""Takes the samples of a script's timed call, in the way of the function that the script called."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

from farm.adapters.timed_calls.messages import MADE_UP, Outcome, Timing
from farm.measuring.benchmark_group import INTERPRETED
from farm.measuring.compat import torch_timer
from farm.measuring.devices import Device
from farm.measuring.protocol import Failure, Round
from farm.measuring.timing.timers import Plain
from farm.statistics import is_median_within, samples_lacking

if TYPE_CHECKING:
    from farm.adapters.timed_calls.timers import TimedCall

_SAMPLES, _FEWEST_SAMPLES, _SECONDS = 40, 3, 0.25
_ROUND, _PRECISION = 10, 0.005
_BLOCK_S = 2e-3  # of a Timer's runs, beside which waiting for the GPU once is little
_HOST_MAY_LEAD = 0.5  # its share of the GPU's time, from which the time with launches is taken too
_WITH_LAUNCHES_US, _MOST_WITH_LAUNCHES = 3000, 20
_TRITONS_FLUSH_BYTES = 2**28


class CallTimer:
    """In a scout it only calls once."""

    def __init__(self, device: Device, is_scout: bool) -> None:
        self._device, self._is_scout = device, is_scout
        self._is_on_gpu = device.torch_device.type == "cuda"
        self.may_not_time = is_scout or not self._is_on_gpu  # where Triton's kernels are left out or interpreted

    def outcome_of(self, call: "TimedCall") -> Outcome:
        """For a call that has no row. An autotuner must be given a number, even where there is no time."""
        timing = call.measure(self)
        return timing.outcome if timing.taken else MADE_UP

    def time_function(
        self, function: Callable[[], object], cache: str, grad_to_none: Iterable[Any] | None, with_launches: bool
    ) -> Timing:
        """On the GPU alone, unless it launches nothing there."""
        first = self.call_once(function)
        if first.failure:
            return first
        work = Plain(function, list(grad_to_none or ()))
        try:
            taken = self._round(work, "gpu", cache) or self._round(work, "wall", cache)
        finally:
            self._device.step_aside()
        assert taken
        return Timing(taken, first.first_call_s, _with_launches_us(work, taken) if with_launches else None)

    def time_statement(self, timer: Any, most_runs: float) -> Timing:
        """A sample is the mean of a block of runs, as in the Timer itself, and so includes the host's time."""
        first = self.call_once(lambda: torch_timer.seconds_for(timer, 1))
        if first.failure:
            return first
        runs = 1
        while (seconds := torch_timer.seconds_for(timer, runs)) < _BLOCK_S and runs < most_runs:
            runs = int(min(most_runs, 10 * runs, math.ceil(1.2 * runs * _BLOCK_S / seconds)))
        samples, deadline = [seconds], time.perf_counter() + _SECONDS
        while len(samples) < _FEWEST_SAMPLES or (len(samples) < _SAMPLES and time.perf_counter() < deadline):
            samples.append(torch_timer.seconds_for(timer, runs))
        samples_us = [one / runs * 1e6 for one in samples]
        return Timing(Round("wall", "warm", samples_us, samples_us), first.first_call_s)

    def call_once(self, function: Callable[[], object]) -> Timing:
        """It has a failure if there is no point in timing the function."""
        launches, started = self._device.interpreted_launches(), time.perf_counter()
        function()
        self.wait_for_device()
        is_pointless = self._is_scout or self._device.interpreted_launches() > launches
        failure = Failure("untimed", INTERPRETED) if is_pointless else None
        return Timing(first_call_s=time.perf_counter() - started, failure=failure)

    def wait_for_device(self) -> None:
        """Unlike the device's own `synchronize`, it leaves the script's stream current."""
        if self._is_on_gpu:
            torch.cuda.synchronize()

    def _round(self, work: Plain, timer_name: str, cache: str) -> Round | None:
        timer, deadline = self._device.make_timer(timer_name, cache), time.perf_counter() + _SECONDS
        taken = more = timer.take(work, _ROUND, _SECONDS)
        while more.samples_us and (wanted := _next_round(taken.samples_us, deadline - time.perf_counter())):
            more = timer.take(work, *wanted)
            if more.timer != taken.timer:  # samples of two timers do not mix
                taken = more
                continue
            taken.samples_us += more.samples_us
            taken.host_us += more.host_us
            taken.warnings = list(dict.fromkeys(taken.warnings + more.warnings))
            taken.waits_for_gpu |= more.waits_for_gpu
            taken.card_was_busy |= more.card_was_busy
        return taken if taken.samples_us else None


def _next_round(samples_us: list[float], left_s: float) -> tuple[int, float] | None:
    """The most samples and seconds that it may take."""
    count = len(samples_us)
    if count < _FEWEST_SAMPLES:
        return _FEWEST_SAMPLES - count, math.inf
    if count >= _SAMPLES or left_s <= 0 or (count >= _ROUND and is_median_within(samples_us, _PRECISION)):
        return None
    return min(max(samples_lacking(samples_us, _PRECISION), _ROUND), _SAMPLES - count), left_s


def _with_launches_us(work: Plain, taken: Round) -> float | None:
    """What the script would have got. A call that waits for the GPU has the host's gaps in its samples already."""
    is_gpu_alone = taken.timer != "wall" and not taken.waits_for_gpu
    host_us = statistics.median(taken.host_us)
    if not is_gpu_alone or host_us < _HOST_MAY_LEAD * statistics.median(taken.samples_us):
        return None
    count = min(max(int(_WITH_LAUNCHES_US / host_us), _FEWEST_SAMPLES), _MOST_WITH_LAUNCHES)
    try:
        return round(statistics.median(_unheld_samples_us(work, count)), 3)
    except torch.OutOfMemoryError:  # Triton flushes with a larger buffer than farm, whose samples stand
        return None


def _unheld_samples_us(work: Plain, count: int) -> list[float]:
    """As `do_bench` takes them, without the six calls in which it estimates how many to take."""
    flushed, stream = (
        torch.empty(_TRITONS_FLUSH_BYTES // 4, dtype=torch.int, device="cuda"),
        torch.cuda.current_stream(),
    )
    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(1 + count)]
    for start, end in events:
        work.rebind()
        flushed.zero_()
        start.record(stream)
        work.run()
        end.record(stream)
    torch.cuda.synchronize()
    return [1e3 * start.elapsed_time(end) for start, end in events[1:]]  # a host that can get ahead has by then
