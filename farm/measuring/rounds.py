"""Takes one rival's rounds of samples, and has enough of their calls judged."""

import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager

from farm.measuring.checking.call import Call
from farm.measuring.checking.deferred import Deferred
from farm.measuring.checking.judge import Judge
from farm.measuring.devices import Device
from farm.measuring.protocol import Failure, Round
from farm.measuring.timing.timers import Timer

IN_A_ROW = 5  # judged calls, so that one bad call in five always shows if it comes in turn
REUSE = (
    "What it makes from its inputs must be made in every call, or in a benchmark it belongs in `prepare`. If it keeps "
    "a buffer, every call must write all of it, or zero it, before it returns"
)


class Rounds:
    def __init__(self, call: Call, judge: Judge | None, device: Device, wanted_calls: int) -> None:
        self._call, self._judge, self._device, self._wanted_calls = call, judge, device, wanted_calls
        self._peak_bytes: int | None = None
        self._deferred: Deferred | None = None

    def take(self, timer: Timer, count: int, seconds: float, judges_each: bool) -> Round:
        """The last call is always judged."""
        self._peak_bytes = None
        if (judge := self._judge) and judges_each and self._wants_more(judge):
            self._call.before_dropping = functools.partial(self._before_dropping, judge, timer)
            self._deferred = judge.start_deferring() if timer.queues else None
        self._device.start_counting_memory()
        gc.disable()
        try:
            taken = timer.take(self._call, count, seconds)
            self._note_peak()
            taken.peak_memory_bytes = self._peak_bytes
            if judge:
                self._judge_last_calls(judge, timer)
        finally:
            self._call.before_dropping, self._call.needs_idle_card = None, False
            gc.enable()
            self._stop_deferring()
        return taken

    def _wants_more(self, judge: Judge) -> bool:
        waiting = len(self._deferred.runs) if self._deferred else 0
        return judge.count + waiting < self._wanted_calls or max(judge.most_in_a_row, waiting) < IN_A_ROW

    def _before_dropping(self, judge: Judge, timer: Timer) -> bool:
        """Returns whether the result had to be judged in full."""
        deferred = self._deferred
        if deferred and deferred.runs:
            # Until the round ends, nothing says that this call kept clear of what farm wrote just before it.
            if timer.may_have_overlapped:
                deferred.wipe()
                deferred.runs.clear()
                judge.drop_result()
            elif self._wants_more(judge) and not judge.defer(deferred):
                judge.drop_result()
            return False
        if not self._wants_more(judge):
            self._call.needs_idle_card = False
            return False
        if deferred and timer.queues and judge.defer(deferred):
            return False
        self._call.needs_idle_card = True
        return self._judge_now(judge)

    def _judge_last_calls(self, judge: Judge, timer: Timer) -> None:
        if self._deferred and not timer.may_have_overlapped:
            with _blaming_a_timed_call(judge):
                judge.judge_deferred(self._deferred)
        self._judge_now(judge)

    def _judge_now(self, judge: Judge) -> bool:
        if judge.is_known():
            judge.drop_result()
            return False
        self._note_peak()
        self._device.synchronize()
        with _blaming_a_timed_call(judge):
            judge.judge_first_draw(self._call.outcome())
        judge.drop_result()
        self._device.start_counting_memory()  # without what judging took
        return True

    def _stop_deferring(self) -> None:
        deferred, self._deferred = self._deferred, None
        if deferred and not self._device.fault():
            deferred.wipe()

    def _note_peak(self) -> None:
        peaks = (self._peak_bytes, self._device.peak_memory())
        self._peak_bytes = max((one for one in peaks if one is not None), default=None)


@contextmanager
def _blaming_a_timed_call(judge: Judge) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        if failure.status == "wrong":
            failure.detail = f"right at first, but not in a timed call: {failure.detail}"
            failure.detail += f". {REUSE}" if judge.keeps_memory else ""
        raise
