"""Measures one group: checks each rival, samples those that are right in alternating rounds, and checks them again."""

import logging
import statistics
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from farm.execution import sampling, variant_passes
from farm.execution.attempt import Attempt
from farm.execution.card_monitor import CardMonitor
from farm.execution.executor import Executor
from farm.execution.row_warnings import with_ceilings, with_warnings
from farm.execution.variant_process import CannotLoad, VariantProcess
from farm.host.secrets import output_without_secrets
from farm.measuring import warning_texts
from farm.measuring.protocol import LAUNCHES_NOTHING, NOT_CAPTURED, Failure, Round
from farm.records import RETRIED, Case, Group, Result, Suite

_THOROUGH_S = 4  # for a mode's further passes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Starting:
    """The case's code runs next."""

    attempt: Attempt
    is_proven: bool  # it has run in this process already


@dataclass(frozen=True)
class Finished:
    attempt: Attempt
    result: Result


_Step = Callable[[Attempt], Result | None]  # a result ends the case
_Survivors = Generator[Starting | Finished, None, list[Attempt]]  # returns the attempts that go on


class GroupRunner:
    def __init__(self, executors: Mapping[str, Executor], card: CardMonitor | None, suite: Suite, group: Group) -> None:
        """`executors` are by variant."""
        self._processes = {name: VariantProcess(one, card, suite, group) for name, one in executors.items()}
        self._card, self._suite, self._measure, self._group = card, suite, suite.measure, group
        self._unloadable: dict[str, Failure] = {}  # by variant

    def measure(self, attempts: list[Attempt], in_turn: bool = False) -> Iterator[Starting | Finished]:
        """Every attempt finishes once. `in_turn`, each candidate finishes before the next begins, after the others."""
        for attempt in attempts:
            self._processes[attempt.case.variant].unfinished.append(attempt.case.provider)
        for mode in dict.fromkeys(attempt.case.mode for attempt in attempts):
            rivals = [attempt for attempt in attempts if attempt.case.mode == mode]
            alone = [attempt for attempt in rivals if in_turn and self._suite.is_candidate(attempt.case)]
            timed: dict[Case, Attempt] = {}
            for together in ([one for one in rivals if one not in alone], *([one] for one in alone)):
                yield from self._measure_together(together, timed)
                for attempt in together:
                    self._processes[attempt.case.variant].unfinished.remove(attempt.case.provider)

    def _measure_together(self, rivals: list[Attempt], timed: dict[Case, Attempt]) -> Iterator[Starting | Finished]:
        rivals = yield from self._take_step(self._check, rivals)
        rivals = yield from self._take_pass(rivals)
        rivals = yield from self._take_step(self._recheck, rivals)
        rivals = yield from self._take_further_passes(rivals)
        timed |= {attempt.case: attempt for attempt in rivals}
        results = {attempt: self._timed(attempt, timed) for attempt in rivals}
        for attempt, result in results.items():
            beside = [results[one] for one in rivals if one is not attempt and one.case.variant == attempt.case.variant]
            yield Finished(attempt, with_warnings(result, beside, self._measure))

    def _take_further_passes(self, rivals: list[Attempt]) -> _Survivors:
        thorough_until = time.monotonic() + (_THOROUGH_S if self._card else 0)
        while doubtful := variant_passes.in_doubt(rivals, self._measure, time.monotonic() < thorough_until):
            for variant in dict.fromkeys(attempt.case.variant for attempt in doubtful):
                self._processes[variant].move_inputs()
            for attempt in doubtful:
                attempt.start_pass()
            again = yield from self._take_step(self._bring_up, doubtful)
            again = yield from self._take_pass(again)
            rivals = [attempt for attempt in rivals if attempt in again or attempt not in doubtful]
        return rivals

    def _take_pass(self, rivals: list[Attempt]) -> _Survivors:
        timed, sampled = rivals, rivals
        while sampled:
            survivors = yield from self._take_step(self._sample, sampled)
            timed = [one for one in timed if one in survivors or one not in sampled]
            sampled = [one for one in survivors if sampling.may_go_on(one, timed, self._measure)]
            # They stop together, or a drift of the card would favour whichever stopped first.
            if all(sampling.is_settled(one, self._measure) for one in sampled):
                break
            sampled = sampled[1:] + sampled[:1]
        return timed

    def _take_step(self, step: _Step, attempts: list[Attempt]) -> _Survivors:
        survivors = []
        for attempt in attempts:
            process = self._processes[attempt.case.variant]
            if failure := self._unloadable.get(attempt.case.variant):
                result: Result | None = attempt.failed(failure, process.loaded)
            else:
                process.prepare()  # first, so that the case is not blamed for a worker lost while a process starts
                yield Starting(attempt, process.has_checked(attempt.case))
                result = self._result_of(step, attempt)
            if result is None:
                survivors.append(attempt)
            else:
                self._log_if_failed(attempt.case, result)
                yield Finished(attempt, result)
        return survivors

    def _result_of(self, step: _Step, attempt: Attempt) -> Result | None:
        process = self._processes[attempt.case.variant]
        try:
            return process.with_room(lambda: step(attempt))
        except (Failure, CannotLoad) as error:
            failure = error.failure if isinstance(error, CannotLoad) else error
            process.require_healthy_device(failure)
            if isinstance(error, CannotLoad):
                self._unloadable[attempt.case.variant] = failure
            return attempt.failed(failure, process.loaded)

    def _bring_up(self, attempt: Attempt) -> None:
        self._processes[attempt.case.variant].bring_up(attempt)

    def _check(self, attempt: Attempt) -> Result | None:
        attempt.started_at = time.time()
        self._bring_up(attempt)
        assert attempt.checked
        if attempt.checked.untimed:
            self._recheck(attempt)
            raise Failure("untimed", attempt.checked.untimed)
        if not (taken := attempt.checked.own_round):
            return None
        self._add_round(attempt, taken)
        if not taken.samples_us:
            return attempt.without_time()
        return None if attempt.case.variant else with_warnings(self._timed(attempt, {}), [], self._measure)

    def _recheck(self, attempt: Attempt) -> None:
        """After the timing, so that it also finds what goes stale once a provider has warmed up."""
        if attempt.checked and (attempt.checked.checked or attempt.checked.why_unchecked):
            self._processes[attempt.case.variant].recheck(attempt)

    def _sample(self, attempt: Attempt) -> None:
        process = self._processes[attempt.case.variant]
        process.bring_up(attempt)
        count = sampling.next_round(attempt, self._measure)
        try:
            taken = process.ask_about(attempt, "sample", Round, count=count, seconds=sampling.ROUND_S)
        except Failure as failure:
            if failure.status != NOT_CAPTURED:
                raise
            log.info("%s %s cannot be captured: %s", attempt.case.provider, self._group.params, failure.detail)
            attempt.timer = "gpu"
            attempt.warnings.append(warning_texts.NOT_CAPTURED)
            process.check_again(attempt.case)
            return self._sample(attempt)
        if not taken.samples_us:
            self._recheck(attempt)
            raise Failure("untimed", LAUNCHES_NOTHING)
        self._add_round(attempt, taken)

    def _add_round(self, attempt: Attempt, taken: Round) -> None:
        attempt.add_round(taken)
        if self._card and taken.samples_us:
            reading = self._card.read(taken.sandboxes)
            if clock := reading.clock:
                attempt.clocks_mhz.append(clock.sm_mhz)
                attempt.is_throttled |= clock.is_throttled
                attempt.warnings += [warning_texts.HALF_CLOCK] if clock.is_halved else []
            attempt.warnings += [warning_texts.OTHER_PROCESS] if reading.is_shared or taken.card_was_busy else []

    def _timed(self, attempt: Attempt, timed: Mapping[Case, Attempt]) -> Result:
        case, process = attempt.case, self._processes[attempt.case.variant]
        assert process.loaded
        result, dtype = attempt.timed(process.loaded), process.loaded.product_dtype
        if self._suite.is_candidate(case):
            baseline, default = (
                timed.get(Case(name or "", case.mode, variant=case.variant))
                for name in (self._suite.baseline, case.provider)
            )
            baseline_us = baseline and baseline.median_us
            if baseline and result.timer == "wall":  # then the baseline's launches count too
                baseline_us = max(baseline.median_us, statistics.median(baseline.host_us))
            if self._suite.is_contest and not result.checked:  # or a program would reward a constant
                baseline_us = None
            default_us = default.median_us if default and case.is_tuned else None
            result = replace(result, baseline_us=baseline_us, default_us=default_us)
        copy = process.ceiling(None) if result.bytes or result.flops else None
        return with_ceilings(result, copy, process.ceiling(dtype) if result.flops and dtype else None)

    def _log_if_failed(self, case: Case, result: Result) -> None:
        if result.status in RETRIED:
            names = self._suite.benchmark, case.provider, case.mode, self._group.params
            cause = output_without_secrets(result.detail or "", self._suite.variant(case.variant)).partition("\n")[0]
            log.info("%s %s %s %s %s: %s", result.status, *names, cause)
