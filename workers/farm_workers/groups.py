"""Measures one group: checks each rival, samples those that are right in alternating rounds, and checks them again."""

import logging
import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from farm.records import RETRIED, Case, Group, Result, Suite
from farm.secrets import text_without_secrets
from farm_workers import sampling, twins, warning_texts
from farm_workers.attempt import Attempt
from farm_workers.doubts import with_ceilings, with_doubts
from farm_workers.measuring.protocol import LAUNCHES_NOTHING, NOT_CAPTURED, Checked, Failure, Round, Scripted
from farm_workers.pool import Code
from farm_workers.stand import CannotLoad, Equipment, Stand

Deliver = Callable[[Attempt, Result, Stand], None]

_THOROUGH_S = 4  # for a mode's further passes

log = logging.getLogger(__name__)


class GroupRun:
    def __init__(
        self, equipment: Equipment, codes: Mapping[str, Code], suite: Suite, group: Group, deliver: Deliver
    ) -> None:
        """`codes` are by variant. Every attempt is delivered once."""
        self._stands = {variant: Stand(equipment, code, suite, group) for variant, code in codes.items()}
        self._card, self._suite, self._measure, self._group = equipment.card, suite, suite.measure, group
        self._deliver = deliver
        self._unloadable: dict[str, Failure] = {}  # by variant

    def measure(self, attempts: list[Attempt]) -> None:
        for mode in dict.fromkeys(attempt.case.mode for attempt in attempts):
            rivals = [attempt for attempt in attempts if attempt.case.mode == mode]
            rivals = self._take_pass([attempt for attempt in rivals if self._survives(attempt, self._check)])
            rivals = [attempt for attempt in rivals if self._survives(attempt, self._recheck)]
            rivals = self._take_further_passes(rivals)
            medians = {attempt.case: attempt.median_us for attempt in rivals}
            results = {attempt: self._timed(attempt, medians) for attempt in rivals}
            for attempt, result in results.items():
                beside = [
                    results[one] for one in rivals if one is not attempt and one.case.variant == attempt.case.variant
                ]
                self._finish(attempt, with_doubts(result, beside, self._measure))
        for stand in self._stands.values():
            stand.log_output()

    def _take_further_passes(self, rivals: list[Attempt]) -> list[Attempt]:
        """Returns those that are still timed."""
        thorough_until = time.monotonic() + (_THOROUGH_S if self._card else 0)
        while doubtful := twins.in_doubt(rivals, self._measure, time.monotonic() < thorough_until):
            for variant in dict.fromkeys(attempt.case.variant for attempt in doubtful):
                self._stands[variant].move_inputs()
            for attempt in doubtful:
                attempt.start_pass()
            again = self._take_pass([attempt for attempt in doubtful if self._survives(attempt, self._bring_up)])
            rivals = [attempt for attempt in rivals if attempt in again or attempt not in doubtful]
        return rivals

    def _take_pass(self, rivals: list[Attempt]) -> list[Attempt]:
        """Returns those that are timed."""
        timed, sampled = list(rivals), rivals
        while sampled:
            for attempt in sampled:
                if not self._survives(attempt, self._sample):
                    timed.remove(attempt)
            sampled = [one for one in sampled if one in timed and sampling.may_go_on(one, timed, self._measure)]
            # They stop together, or a drift of the card would favour whichever stopped first.
            if all(sampling.is_settled(one, self._measure) for one in sampled):
                break
            sampled = sampled[1:] + sampled[:1]
        return timed

    def _survives(self, attempt: Attempt, step: Callable[[Attempt], Result | None]) -> bool:
        """Takes one step, and returns whether the case needs more."""
        stand = self._stands[attempt.case.variant]
        try:
            if failure := self._unloadable.get(attempt.case.variant):
                result: Result | None = attempt.failed(failure, stand.loaded)
            else:
                result = stand.with_room(lambda: step(attempt))
        except (Failure, CannotLoad) as error:
            failure = error.failure if isinstance(error, CannotLoad) else error
            stand.require_healthy_device(failure)
            if isinstance(error, CannotLoad):
                self._unloadable[attempt.case.variant] = failure
            result = attempt.failed(failure, stand.loaded)
        if result is not None:
            self._finish(attempt, result)
        return result is None

    def _bring_up(self, attempt: Attempt) -> None:
        self._stands[attempt.case.variant].bring_up(attempt)

    def _check(self, attempt: Attempt) -> Result | None:
        attempt.started_at = time.time()
        self._bring_up(attempt)
        assert attempt.checked
        if attempt.checked.untimed:
            self._recheck(attempt)
            raise Failure("untimed", attempt.checked.untimed)
        if not (scripted := attempt.checked.scripted):
            return None
        self._add_call(attempt, scripted)
        if not scripted.rounds:
            return attempt.without_time()
        return None if attempt.case.variant else with_doubts(self._timed(attempt, {}), [], self._measure)

    def _recheck(self, attempt: Attempt) -> None:
        """After the timing, so that it also finds what goes stale once a provider has warmed up."""
        if attempt.checked and (attempt.checked.checked or attempt.checked.why_unchecked):
            self._stands[attempt.case.variant].recheck(attempt)

    def _call_again(self, attempt: Attempt) -> None:
        """A script's function takes a round each time that it is called."""
        stand = self._stands[attempt.case.variant]
        checked = stand.ask_about(attempt, "check", Checked, timer=self._measure.timer, cache=self._measure.cache)
        if not (checked.scripted and checked.scripted.rounds):
            raise Failure("error", "it called do_bench once at first, but not when it was called again")
        self._add_call(attempt, checked.scripted)

    def _add_call(self, attempt: Attempt, scripted: Scripted) -> None:
        attempt.calls.append(scripted)
        for taken in scripted.rounds:
            self._add_round(attempt, taken)

    def _sample(self, attempt: Attempt) -> None:
        stand = self._stands[attempt.case.variant]
        stand.bring_up(attempt)
        if attempt.calls:
            return self._call_again(attempt)
        count = sampling.next_round(attempt, self._measure)
        try:
            taken = stand.ask_about(attempt, "sample", Round, count=count, seconds=sampling.ROUND_S)
        except Failure as failure:
            if failure.status != NOT_CAPTURED:
                raise
            log.info("%s %s cannot be captured: %s", attempt.case.provider, self._group.params, failure.detail)
            attempt.timer = "gpu"
            attempt.warnings.append(warning_texts.NOT_CAPTURED)
            stand.check_again(attempt.case)
            return self._sample(attempt)
        if not taken.samples_us:
            self._recheck(attempt)
            raise Failure("untimed", LAUNCHES_NOTHING)
        self._add_round(attempt, taken)

    def _add_round(self, attempt: Attempt, taken: Round) -> None:
        attempt.add_round(taken)
        if self._card:
            reading = self._card.read()
            attempt.clocks_mhz += filter(None, [reading.sm_clock_mhz])
            attempt.is_throttled |= reading.is_throttled
            attempt.warnings += [warning_texts.OTHER_PROCESS] if reading.is_shared or taken.card_was_busy else []

    def _timed(self, attempt: Attempt, medians: Mapping[Case, float]) -> Result:
        case, stand = attempt.case, self._stands[attempt.case.variant]
        assert stand.loaded
        result, dtype = attempt.timed(stand.loaded), stand.loaded.product_dtype
        if case.is_tuned:
            baseline, default = (
                Case(name or "", case.mode, variant=case.variant) for name in (self._suite.baseline, case.provider)
            )
            result = replace(result, baseline_us=medians.get(baseline), default_us=medians.get(default))
        copy = stand.ceiling(None) if result.bytes or result.flops else None
        return with_ceilings(result, copy, stand.ceiling(dtype) if result.flops and dtype else None)

    def _finish(self, attempt: Attempt, result: Result) -> None:
        self._deliver(attempt, result, self._stands[attempt.case.variant])
        if result.status in RETRIED:
            names = self._suite.benchmark, attempt.case.provider, self._group.params
            variables = self._suite.variant(attempt.case.variant).env
            cause = text_without_secrets(result.detail or "", variables).partition("\n")[0]
            log.info("%s %s %s %s: %s", result.status, *names, cause)
