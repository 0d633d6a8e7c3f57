"""One case in the measuring process: its first call, its timed calls, and then its calls on other draws."""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from farm.api import Skip
from farm.measuring import warning_texts
from farm.measuring.checking.call import Call
from farm.measuring.checking.draws import Draw, draw_with_marked_padding, with_one_input_changed
from farm.measuring.checking.guards import OutputBands, overrun_failure
from farm.measuring.checking.judge import Judge
from farm.measuring.checking.outcome import Outcome
from farm.measuring.compat import torch_internals
from farm.measuring.devices import Device
from farm.measuring.flags import Flags
from farm.measuring.protocol import Failure, Round
from farm.measuring.timing.timers import Timer

_WANTED_CALLS = 21  # judged; one bad call in five, at random, then shows 99 times in 100
_IN_A_ROW = 5  # so that it always shows if it comes in turn
_FURTHER_CALLS_S = 0.1
_SLOW_CALL_US = 10_000  # beside this, what a check does to the cache makes no difference
_GROSS_ERROR = 0.1  # a smaller one on a later draw is more likely rounding than a stale value
_REUSE = (
    "What it makes from its inputs must be made in every call, or in a benchmark it belongs in `prepare`. If it keeps "
    "a buffer, every call must write all of it, or zero it, before it returns"
)


class Rival:
    def __init__(self, call: Call, judge: Judge | None, first: Draw, device: Device, flags: Flags) -> None:
        self._call, self._judge, self._first, self._device, self._flags = call, judge, first, device, flags
        self._is_guarded = call.arguments.is_guarded = judge is not None and not judge.is_reference
        if judge:
            call.arguments.undoes_additions = judge.truths.habits.grows_inputs
            call.arguments.forgets_additions = judge.truths.habits.adds_to_inputs
        # The calls on the next two draws will count too.
        self._wanted_calls, self._wanted_in_a_row = (
            (_WANTED_CALLS - 2, _IN_A_ROW - 2) if self._is_guarded else (_IN_A_ROW,) * 2
        )
        self._is_slow = self._has_looked_for_ignored_inputs = self._was_right_on_unseen = False
        self._threads = threading.active_count()
        self._peak_bytes: int | None = None
        self._later_draws: list[Draw] | None = None

    @property
    def rel_error(self) -> float | None:
        return self._judge.rel_error if self._judge else None

    def check(self) -> float:
        """Makes the first call, and returns how long it took."""
        bands = OutputBands() if self._is_guarded else None
        with self._turn():
            started = time.perf_counter()
            outcome = self._call.first(self._first, self._changed_inputs(self._first), bands)
            self._device.synchronize()
            took_s = time.perf_counter() - started - (bands.spent_s if bands else 0)
            self._flags = Flags.capture()  # as the provider left them
            if not self._judge:
                return took_s
            if bands and (place := bands.overrun(outcome.parts())):
                raise overrun_failure(place)
            self._judge.judge_first_draw(outcome)
            del outcome
            allocated = bands.let_go() if bands else []
            self._judge.drop_result()
            self._judge.keeps_memory |= any(is_alive() for is_alive in allocated)
        return took_s

    def sample(self, timer: Timer, count: int, seconds: float, compilations: Callable[[], int]) -> Round:
        """A round in which something was compiled is taken again, once."""
        with self._turn():
            for warnings in ([], [warning_texts.COMPILES_LATE]):
                before = compilations()
                # Judging leaves the output in the cache, so under a warm one it is mostly left until later.
                taken = self._take(timer, count, seconds, judges_each=timer.flushes or self._is_slow)
                if compilations() == before:
                    taken.warnings += warnings
                    break
            else:
                taken.warnings.append(warning_texts.KEEPS_COMPILING)
        self._is_slow = min(taken.samples_us, default=0) > _SLOW_CALL_US
        if self._call.arguments.changes_inputs and not self._changed_inputs(self._first):
            taken.warnings.append(warning_texts.CHANGES_INPUTS)
        if self._judge and self._judge.truths.habits.is_coarse:
            taken.warnings.append(warning_texts.COARSE_TRUTH)
        taken.rel_error = self.rel_error
        return taken

    def recheck(self, timer: Timer | None) -> bool:
        """Takes one step of the checks that follow the timing, and returns whether they are done."""
        if not (judge := self._judge):
            return True
        if self._later_draws is None:
            if timer and self._judge_further_calls(judge, timer):
                return False
            if self._is_guarded:
                self._try_marked_padding(judge)
            # No one else runs in between, so whatever an earlier call left behind belongs to another draw.
            others = [draw for draw in judge.truths.by_draw if draw is not self._first and self._is_guarded]
            in_place = [one for draw in others if not draw.is_apart for one in (draw, self._first)]
            self._later_draws = in_place * (3 if judge.keeps_memory else 1) + [one for one in others if one.is_apart]
            return not self._later_draws
        draw = self._later_draws.pop(0)
        try:
            self._try_draw(judge, draw)
        except Exception as error:
            if isinstance(error, Failure) and error.status == "wrong" and not error.fatal:
                stale = f"its answer stays the same when only {draw.changed_input} changes"
                cause = stale if draw.changed_input else "right on one draw of the inputs, but not on the next"
                error.detail = f"{cause}: {error.detail}"
                error.detail += f". {_REUSE}" if (error.rel_error or 1) > _GROSS_ERROR else ""
            if not self._device.fault():
                self._first.load()
            raise
        finally:
            if draw.is_apart:
                torch_internals.reset_compiler()
        if judge.failed_on_derived and not self._has_looked_for_ignored_inputs:
            # It may rely on a rule that those values break, or else take no notice of some input.
            self._has_looked_for_ignored_inputs = True
            self._later_draws[:0] = with_one_input_changed(self._first, draw)
        return not self._later_draws

    def call_on_unseen_values(
        self, count: int, unseen: Callable[[Draw], Draw], after_right: Callable[[], None]
    ) -> None:
        """`unseen` makes each draw from the first. `after_right` follows each call whose answer is right.

        A right provider may fail on values that farm has derived. The benchmark's own next draw then serves, once.
        """
        judge = self._judge
        assert judge
        try:
            for _ in range(count):
                if self._is_right_on(judge, unseen(self._first.load())):
                    self._was_right_on_unseen = True
                    after_right()
            for draw in (one for one in list(judge.truths.by_draw) if one is not self._first and not one.is_apart):
                if not self._was_right_on_unseen and self._is_right_on(judge, draw):
                    self._was_right_on_unseen = True
                    after_right()
            self._call_on(judge, self._first)  # which later samples go on from
        except BaseException:
            if not self._device.fault():
                self._first.load()
            raise

    def profile(self, label: str) -> None:
        """Only the part that a sample would time is marked."""
        with self._turn():
            self._call.rebind()
            self._call.ready()
            self._device.synchronize()
            with self._device.profiling(label):
                self._call.run()
                self._device.synchronize()

    def _judge_further_calls(self, judge: Judge, timer: Timer) -> bool:
        """Through the timer, so that they are the calls that are timed. Returns whether more are needed."""
        has_enough_in_a_row = judge.most_in_a_row >= _IN_A_ROW or judge.in_a_row >= self._wanted_in_a_row
        if has_enough_in_a_row and (judge.count >= self._wanted_calls or self._is_slow):
            return False
        count = 1 if self._is_slow else max(self._wanted_calls - judge.count, 1 if has_enough_in_a_row else _IN_A_ROW)
        with self._turn():
            self._take(timer, count, _FURTHER_CALLS_S, judges_each=True)
        return judge.most_in_a_row < _IN_A_ROW and judge.in_a_row < self._wanted_in_a_row

    def _take(self, timer: Timer, count: int, seconds: float, judges_each: bool) -> Round:
        self._peak_bytes = None
        self._call.before_dropping = self._judge_if_wanted if judges_each else None
        self._device.start_counting_memory()
        gc.disable()
        try:
            taken = timer.take(self._call, count, seconds)
            self._note_peak()
            taken.peak_memory_bytes = self._peak_bytes
            if self._judge:
                self._judge_timed_call(self._judge)
        finally:
            self._call.before_dropping = None
            gc.enable()
        return taken

    def _judge_if_wanted(self) -> bool:
        judge = self._judge
        is_wanted = judge and (judge.count < self._wanted_calls or judge.most_in_a_row < _IN_A_ROW)
        return bool(judge and is_wanted and self._judge_timed_call(judge))

    def _judge_timed_call(self, judge: Judge) -> bool:
        """Returns whether it had to be judged in full."""
        if judge.is_known():
            judge.drop_result()
            return False
        self._note_peak()
        self._device.synchronize()
        try:
            judge.judge_first_draw(self._call.outcome())
        except Failure as failure:
            if failure.status == "wrong":
                failure.detail = f"right at first, but not in a timed call: {failure.detail}"
                failure.detail += f". {_REUSE}" if judge.keeps_memory else ""
            raise
        judge.drop_result()
        self._device.start_counting_memory()  # without what judging took
        return True

    def _is_right_on(self, judge: Judge, draw: Draw) -> bool:
        judged = judge.count
        self._try_draw(judge, draw)
        has_failed, judge.failed_on_derived = judge.failed_on_derived, False
        return judge.count > judged and not has_failed

    def _try_draw(self, judge: Judge, draw: Draw) -> None:
        with judge.truths.room_for(draw), judge.truths.for_a_turn(draw) as has_truth:
            try:
                if has_truth:
                    self._call_on(judge, draw)
            except Skip:
                pass  # it may decline other shapes
            except Exception as error:
                is_verdict = isinstance(error, Failure) and error.status != "error"
                if not draw.may_break_rules or is_verdict or self._device.fault():
                    raise
                judge.failed_on_derived = True
            finally:
                if draw.is_apart:  # which comes last
                    self._call.release_inputs()

    def _try_marked_padding(self, judge: Judge) -> None:
        """Only its writes count, since a right provider may read the zeros there."""
        if judge.truths.habits.writes_padding or not (draw := draw_with_marked_padding(self._first)):
            return
        try:
            with self._turn():
                self._call.first(draw.load())
                self._device.synchronize()
                judge.drop_result()
        except Exception as error:
            if self._device.fault():
                raise
            if isinstance(error, Failure) and error.status == "wrong":
                with judge.truths.for_a_turn(draw):  # the reference may write there too
                    if error.fatal or not judge.truths.habits.writes_padding:
                        raise
        finally:
            if not self._device.fault():
                self._first.load()

    def _call_on(self, judge: Judge, draw: Draw) -> None:
        doubted: Outcome | None = None
        with self._turn():
            loaded = draw.load()
            self._device.synchronize()
            outcome = self._call.first(loaded, self._changed_inputs(draw))
            self._device.synchronize()
            try:
                if draw is not self._first or not judge.is_known():
                    judge.judge(outcome, draw)
            except Failure:
                if not judge.truths.is_rough(draw):
                    raise
                doubted = outcome.copy()
            del outcome
            judge.drop_result()
        if doubted:
            judge.truths.refine(draw)
            judge.judge(doubted, draw)

    def _changed_inputs(self, draw: Draw) -> list[str]:
        return self._judge.truths.by_draw[draw].changed_inputs if self._judge else []

    def _note_peak(self) -> None:
        peaks = (self._peak_bytes, self._device.peak_memory())
        self._peak_bytes = max((one for one in peaks if one is not None), default=None)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self._flags.apply()
        try:
            yield
            self._device.synchronize()
        except Failure as failure:
            if failure.status == "wrong" and threading.active_count() > self._threads:
                failure.detail += ". It started a thread; work that is launched after the call returns does not count"
                failure.fatal = True  # the thread would go on beside its rivals
            raise
        finally:
            self._call.drop_result()
            stray = None if self._device.fault() else self._call.arguments.tidy_up()
            if stray and self._judge and stray.is_past_the_end:
                raise overrun_failure(stray.place)
            if stray and self._judge and not self._judge.truths.habits.writes_padding:
                raise Failure("wrong", f"it writes into the padding of {stray.place}, outside that view's elements")
