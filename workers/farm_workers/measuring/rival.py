"""One case in the measuring process: its first call, its timed calls and its calls on other draws, each judged."""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import torch

from farm.api import Provider, Skip
from farm_workers import warning_texts
from farm_workers.measuring import internals
from farm_workers.measuring.call import Call
from farm_workers.measuring.checking import storages
from farm_workers.measuring.checking.draws import Draw
from farm_workers.measuring.checking.guards import OutputBands
from farm_workers.measuring.checking.outcome import Outcome
from farm_workers.measuring.checking.reference import Truths
from farm_workers.measuring.devices import Device
from farm_workers.measuring.flags import Flags
from farm_workers.measuring.protocol import Failure, Round
from farm_workers.measuring.timers import Timer

_WANTED_CALLS = 21  # judged; one bad call in five then shows 99 times in 100
_IN_A_ROW = 5  # so that it always shows if it comes in turn
_FURTHER_CALLS_S = 0.1
_SLOW_CALL_US = 10_000  # beside this, what a check does to the cache makes no difference
_GROSS_ERROR = 0.1  # a smaller one on a later draw is more likely rounding than a stale value
_REUSE = (
    "If it keeps something that it made from its inputs, that belongs in `prepare`. If it keeps a buffer, "
    "every call must write all of it before it returns"
)


class Rival:
    def __init__(
        self,
        call: Call,
        provider: Provider,
        tolerance: float | None,
        is_reference: bool,
        truths: Truths | None,
        first: Draw,
        device: Device,
        flags: Flags,
    ) -> None:
        self.rel_error: float | None = None
        self.why_unchecked = truths.why_unchecked(first, tolerance) if truths else None
        self._truths = truths = None if truths and truths.by_draw[first].is_all_nan else truths
        self._call, self._tolerance, self._first, self._device, self._flags = call, tolerance, first, device, flags
        self._is_suspect = truths is not None and not is_reference
        if truths:
            call.arguments.is_guarded = not is_reference
            call.arguments.undoes_additions, call.arguments.forgets_additions = (
                truths.grows_inputs,
                truths.adds_to_inputs,
            )
        # What a provider keeps and returns may be a constant table, which `finish` may hide.
        constant = truths.constant_parts(first, tolerance) if truths else set()
        has_table = truths and any(truths.by_draw[first].parts[place].rule for place in constant)
        self._poisons_kept_memory = not (has_table or provider.finish)
        self._keeps_memory = self._is_slow = False
        self._threads = threading.active_count()
        self._right_digests: set[object] = set()
        self._judged = self._last_judged = self._in_a_row = self._most_in_a_row = 0
        self._peak_bytes: int | None = None
        self._later_draws: list[Draw] | None = None

    def check(self) -> float:
        """Makes the first call, and returns how long it took."""
        truth = self._truths.by_draw[self._first] if self._truths else None
        bands = OutputBands() if self._is_suspect else None
        if truth:
            self._device.poison_free_memory(truth.output_bytes)
        with self._turn():
            started = time.perf_counter()
            with self._device.poisoning_allocations():
                outcome = self._call.first(self._first, truth.changed_inputs if truth else (), bands)
            self._device.synchronize()
            took_s = time.perf_counter() - started - (bands.spent_s if bands else 0)
            self._flags = Flags.capture()  # as the provider left them
            if bands and (place := bands.overrun(outcome.parts())):
                raise _overrun(place)
            if truth:
                self._judge(outcome, self._first)
                self._right_digests.add(self._digest())
                del outcome
                self._poison_result()
                self._keeps_memory |= bands is not None and bands.count_kept() > 0
        return took_s

    def sample(self, timer: Timer, count: int, seconds: float, compilations: Callable[[], int]) -> Round:
        """A round in which something was compiled is taken again, once."""
        with self._turn():
            for warnings in ([], [warning_texts.COMPILES_LATE]):
                before = compilations()
                # A check leaves the output in the cache, so under a warm one most calls go unjudged until later.
                taken = self._take(timer, count, seconds, judges_each=timer.flushes or self._is_slow)
                if compilations() == before:
                    taken.warnings += warnings
                    break
            else:
                taken.warnings.append(warning_texts.KEEPS_COMPILING)
        self._is_slow = min(taken.samples_us, default=0) > _SLOW_CALL_US
        truth = self._truths.by_draw[self._first] if self._truths else None
        if self._call.arguments.changes_inputs and not (truth and truth.changed_inputs):
            taken.warnings.append(warning_texts.CHANGES_INPUTS)
        if self._truths and self._truths.is_coarse:
            taken.warnings.append(warning_texts.COARSE_TRUTH)
        taken.rel_error = self.rel_error
        return taken

    def recheck(self, timer: Timer | None) -> bool:
        """Takes one step of the checks that follow the timing, and returns whether they are done."""
        if not self._truths:
            return True
        if self._later_draws is None:
            if timer and self._judge_further_calls(timer):
                return False
            # No one else runs in between, so whatever an earlier call left behind belongs to another draw.
            others = [draw for draw in self._truths.by_draw if draw is not self._first and self._is_suspect]
            in_place = [one for draw in others if not draw.is_apart for one in (draw, self._first)]
            self._later_draws = in_place * (3 if self._keeps_memory else 1) + [one for one in others if one.is_apart]
        elif self._later_draws:
            self._call_on(self._later_draws.pop(0))
        return not self._later_draws

    def call_again(self, around: AbstractContextManager[None]) -> None:
        """Only the part that a sample would time runs inside `around`."""
        with self._turn():
            self._call.rebind()
            self._call.ready()
            self._device.synchronize()
            with around:
                self._call.run()
                self._device.synchronize()

    def _judge_further_calls(self, timer: Timer) -> bool:
        """Returns whether more are needed."""
        in_a_row = _IN_A_ROW - 2 * self._is_suspect  # the calls on the next two draws follow on
        has_enough_in_a_row = self._most_in_a_row >= _IN_A_ROW or self._in_a_row >= in_a_row
        if has_enough_in_a_row and (self._judged + 2 >= _WANTED_CALLS or self._is_slow):
            return False
        count = 1 if self._is_slow else max(_WANTED_CALLS - 2 - self._judged, _IN_A_ROW)
        with self._turn():
            self._take(timer, count, _FURTHER_CALLS_S, judges_each=True)
        return self._in_a_row < in_a_row

    def _take(self, timer: Timer, count: int, seconds: float, judges_each: bool) -> Round:
        self._peak_bytes = None
        self._call.before_dropping = self._judge_timed_call if self._truths and judges_each else None
        self._device.start_counting_memory()
        gc.disable()
        try:
            taken = timer.take(self._call, count, seconds)
            self._note_peak()
            taken.peak_memory_bytes = self._peak_bytes
            if self._truths:
                self._judge_timed_call()
        finally:
            self._call.before_dropping = None
            gc.enable()
        return taken

    def _judge_timed_call(self) -> None:
        digest = self._digest()
        is_new = digest is None or digest not in self._right_digests
        if is_new:
            self._note_peak()
            self._device.synchronize()
            try:
                self._judge(self._call.outcome(), self._first)
            except Failure as wrong:
                if wrong.status == "wrong":
                    wrong.detail = f"right at first, but not in a timed call: {wrong.detail}"
                    wrong.detail += f". {_REUSE}" if self._keeps_memory else ""
                raise
            self._right_digests.add(digest)
        else:
            self._count_judged()
        self._poison_result()
        if is_new:
            self._device.start_counting_memory()

    def _call_on(self, draw: Draw) -> None:
        assert self._truths
        try:
            # A provider may decline other shapes.
            with suppress(Skip), self._turn():
                outcome = self._call.first(draw.load(), self._truths.by_draw[draw].changed_inputs)
                self._device.synchronize()
                if draw.is_derived:
                    self._require_change(outcome, draw)
                elif draw is not self._first or (digest := self._digest()) is None or digest not in self._right_digests:
                    self._judge(outcome, draw)
                del outcome
                self._poison_result()
        except Failure as wrong:
            if wrong.status == "wrong" and not wrong.fatal:
                wrong.detail = f"right on one draw of the inputs, but not on the next: {wrong.detail}"
                wrong.detail += f". {_REUSE}" if (wrong.rel_error or 1) > _GROSS_ERROR else ""
            self._first.load()
            raise
        except Exception:
            if not self._device.fault():
                self._first.load()
            raise
        if draw.is_apart:
            internals.reset_compiler()

    def _require_change(self, outcome: Outcome, draw: Draw) -> None:
        """On inputs that farm derived, a provider is wrong only if it still gives the first draw's answer."""
        assert self._truths
        try:
            self._truths.by_draw[draw].judge(outcome, self._tolerance, self._call.arguments.original_inputs)
        except Failure as wrong:
            try:
                self._truths.by_draw[self._first].judge(outcome, self._tolerance, self._call.arguments.original_inputs)
            except Failure:
                return
            raise wrong from None

    def _judge(self, outcome: Outcome, draw: Draw) -> None:
        assert self._truths
        error = self._truths.by_draw[draw].judge(outcome, self._tolerance, self._call.arguments.original_inputs)
        self.rel_error = max((one for one in (self.rel_error, error) if one is not None), default=None)
        self._count_judged()

    def _count_judged(self) -> None:
        self._in_a_row = self._in_a_row + 1 if self._call.runs == self._last_judged + 1 else 1
        self._most_in_a_row = max(self._most_in_a_row, self._in_a_row)
        self._judged, self._last_judged = self._judged + 1, self._call.runs

    def _digest(self) -> object:
        """Equal for results that are equal to the bit, so that only the first of them needs judging."""
        assert self._truths
        places = () if self._call.has_backward else self._truths.by_draw[self._first].changed_inputs
        leaves = [*self._call.raw_answer(), *self._call.arguments.inputs_at(places).values()]
        tensors = [one for one in leaves if one is not None]
        if not all(isinstance(one, torch.Tensor) and storages.is_plain(one) for one in tensors):
            return None
        sums = self._device.digest(tensors)
        return sums and (sums, *(None if one is None else storages.layout(one) for one in leaves))

    def _poison_result(self) -> None:
        """The next call may get the same memory, and must not find the answer there."""
        if not self._is_suspect:
            return self._call.drop_result()
        results = [
            one.data
            for one in self._call.raw_answer()
            if isinstance(one, torch.Tensor) and storages.is_plain(one) and not self._call.arguments.holds(one)
        ]
        self._call.drop_result()
        for result in results:
            is_kept = not internals.is_sole_owner(result)
            self._keeps_memory |= is_kept
            if self._poisons_kept_memory or not is_kept:
                storages.writable(result).fill_(255 if result.itemsize == 1 else -1)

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
            if stray and self._truths and stray.is_past_the_end:
                raise _overrun(stray.place)
            if stray and self._truths and not self._truths.writes_padding:
                raise Failure(
                    "wrong", f"it writes into the padding of {stray.place}, outside the elements of that view"
                )


def _overrun(place: str) -> Failure:
    # It may have reached past the band too, into what its rivals are judged by.
    return Failure("wrong", f"it writes past the end of {place}; mask its stores", fatal=True)
