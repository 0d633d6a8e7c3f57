"""Measures one group: checks each rival, then samples those that are right in alternating rounds."""

import json
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import NoneType
from typing import Any, Protocol, TypeVar

from farm.records import RETRIED, Case, Group, Result, Suite
from farm_workers import sampling, warning_texts
from farm_workers.attempt import Attempt
from farm_workers.card import Card
from farm_workers.doubts import with_doubts
from farm_workers.lookahead import Lookahead
from farm_workers.measuring.protocol import LAUNCHES_NOTHING, NOT_CAPTURED, Ceiling, Checked, Failure, Loaded, Round
from farm_workers.pool import Code, Pool
from farm_workers.processes import MeasuringProcess

Answer = TypeVar("Answer")

_WORTH_LOGGING_S = 1

log = logging.getLogger(__name__)


class Recorder(Protocol):
    def begin(self, case: int, is_proven: bool = False) -> None: ...
    def record(self, case: int, result: Result, source_hash: str | None) -> None: ...
    def upcoming(self) -> Iterable[tuple[Suite, Group]]: ...


@dataclass(frozen=True)
class Equipment:
    """What a worker measures every group with."""

    pool: Pool
    lookahead: Lookahead
    card: Card | None


class _CannotLoad(Exception):
    """The module or the benchmark function failed, which goes for every case of the group."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class GroupRun:
    """A process that is lost is replaced, and the rivals that remain are brought back to where they were."""

    def __init__(self, equipment: Equipment, code: Code, suite: Suite, group: Group, recorder: Recorder) -> None:
        self._pool, self._lookahead, self._card = equipment.pool, equipment.lookahead, equipment.card
        self._code, self._suite, self._measure = code, suite, suite.measure
        self._params, self._cases = group.params, group.cases
        self._recorder = recorder
        self._pending: list[Attempt] = []
        self._loaded: Loaded | None = None
        self._source_hash = code.source.bundle
        self._no_truth: dict[str, Failure] = {}  # by mode
        # What the present process holds:
        self._process: MeasuringProcess | None = None
        self._truth_mode: str | None = None
        self._checked: set[int] = set()

    def measure(self, attempts: list[Attempt]) -> None:
        self._pending = list(attempts)
        try:
            for mode in dict.fromkeys(attempt.case.mode for attempt in attempts):
                rivals = [attempt for attempt in attempts if attempt.case.mode == mode]
                rivals = [attempt for attempt in rivals if self._survives(attempt, self._check)]
                while rivals:
                    rivals = [attempt for attempt in rivals if self._survives(attempt, self._sample)]
                    # They stop together, or a drift of the card would favour whichever stopped first.
                    if all(sampling.is_settled(one, self._measure) for one in rivals):
                        break
                    rivals = rivals[1:] + rivals[:1]
                for attempt in rivals:
                    self._record(attempt, self._timed(attempt))
        except _CannotLoad as error:
            self._require_healthy_device(error.failure)
            for attempt in list(self._pending):
                self._record(attempt, attempt.failed(error.failure, self._loaded))
        if self._process and (printed := self._process.take_output()):
            log.info("%s %s printed:\n%s", self._suite.benchmark, self._params, printed)

    def _survives(self, attempt: Attempt, step: Callable[[Attempt], Result | None]) -> bool:
        """Takes one step, and returns whether the case needs more."""
        try:
            result = self._with_room(attempt, step)
        except Failure as failure:
            self._require_healthy_device(failure)
            result = attempt.failed(failure, self._loaded)
        if result is not None:
            self._record(attempt, result)
        return result is None

    def _with_room(self, attempt: Attempt, step: Callable[[Attempt], Result | None]) -> Result | None:
        try:
            return step(attempt)
        except (Failure, _CannotLoad) as error:
            failure = error.failure if isinstance(error, _CannotLoad) else error
            if failure.status != "oom" or not self._pool.end_all(but=self._code):
                raise
        return step(attempt)  # other processes of this worker held memory

    def _check(self, attempt: Attempt) -> None:
        attempt.started_at = time.time()
        self._bring_up(attempt)
        assert attempt.checked
        if attempt.checked.untimed:
            raise Failure("untimed", attempt.checked.untimed)

    def _sample(self, attempt: Attempt) -> Result | None:
        self._bring_up(attempt)
        count = sampling.next_round(attempt, self._measure)
        may_be_last = bool(attempt.rounds) or count == self._measure.max_samples
        try:
            taken = self._ask_about(
                attempt, "sample", Round, count=count, seconds=sampling.ROUND_S, may_be_last=may_be_last
            )
        except Failure as failure:
            if failure.status != NOT_CAPTURED:
                raise
            log.info("%s %s cannot be captured: %s", attempt.case.provider, self._params, failure.detail)
            attempt.timer = "gpu"
            attempt.warnings.append(warning_texts.NOT_CAPTURED)
            self._checked.remove(attempt.number)
            return self._sample(attempt)
        attempt.add_round(taken)
        if not taken.samples_us:
            raise Failure("untimed", LAUNCHES_NOTHING)
        if self._card:
            reading = self._card.read()
            attempt.clocks_mhz += filter(None, [reading.sm_clock_mhz])
            attempt.warnings += reading.warnings
        return self._timed(attempt) if taken.was_judged and sampling.is_at_limit(attempt, self._measure) else None

    def _timed(self, attempt: Attempt) -> Result:
        assert self._loaded
        result, dtype = attempt.timed(self._loaded), self._loaded.product_dtype
        copy = self._ceiling(None) if result.bytes or result.flops else None
        return with_doubts(result, self._measure, copy, self._ceiling(dtype) if result.flops and dtype else None)

    def _ceiling(self, dtype: str | None) -> Ceiling | None:
        return self._card.ceiling(dtype, self._process) if self._card else None

    def _bring_up(self, attempt: Attempt) -> None:
        """Makes sure that a process holds the inputs and the truth, and has checked this case."""
        loaded, (provider, mode) = self._load(attempt), (attempt.case.provider, attempt.case.mode)
        if attempt.number in self._checked:
            return
        needs_truth = loaded.reference is not None and provider in loaded.checked_providers
        if needs_truth and self._truth_mode != mode and mode not in self._no_truth:
            self._find_truth(mode)
            self._load(attempt)
        if needs_truth and (failure := self._no_truth.get(mode)):
            if provider == loaded.reference:
                raise Failure(failure.status, failure.detail)
            if failure.status in ("error", "wrong") and Case(loaded.reference or "", mode) not in self._cases:
                # The reference has no row to show this in, and a run that checks nothing must not look fine.
                raise Failure("error", f"the reference failed: {failure.detail}")
            cause = failure.detail.partition("\n")[0]
            attempt.warnings.append(f"not checked, because the reference gave no answer ({failure.status}: {cause})")
        checked = self._ask_about(
            attempt, "check", Checked, timer=attempt.timer or self._measure.timer, cache=self._measure.cache
        )
        attempt.checked = attempt.checked or checked
        if checked.first_call_s > _WORTH_LOGGING_S:
            log.info("%s %s %s: the first call took %.1f s", provider, mode, self._params, checked.first_call_s)
        self._checked.add(attempt.number)

    def _load(self, attempt: Attempt) -> Loaded:
        if self._loaded and self._process and self._process.is_alive:
            self._recorder.begin(attempt.number, is_proven=attempt.number in self._checked)
            return self._loaded
        self._process, self._truth_mode, self._checked = None, None, set()
        measure = self._measure
        self._pool.prepare(self._code)  # so that the case is not blamed for a worker lost while a process starts
        self._recorder.begin(attempt.number)
        try:
            opened = self._pool.open(self._code, measure.timeout)
            self._source_hash = opened.source_hash
            inputs = {"attribute": self._suite.attribute, "params": json.loads(self._params), "seed": measure.seed}
            is_ahead = measure.compile_ahead and self._card is not None
            self._loaded = opened.process.ask(
                "load", Loaded, measure.timeout, self._scout, compile_ahead=is_ahead, **inputs
            )
        except Failure as failure:
            raise _CannotLoad(failure) from None
        self._process = opened.process
        return self._loaded

    def _find_truth(self, mode: str, is_last_try: bool = False) -> None:
        assert self._process
        self._checked.clear()
        try:
            self._process.ask(
                "find_truth", NoneType, self._measure.timeout, self._scout, mode=mode, is_last_try=is_last_try
            )
            self._truth_mode = mode
        except Failure as failure:
            if failure.status == "oom" and not is_last_try:
                self._pool.end_all(but=self._code)
                return self._find_truth(mode, is_last_try=True)
            self._require_healthy_device(failure)
            self._no_truth[mode] = failure

    def _ask_about(self, attempt: Attempt, step: str, answer: type[Answer], **arguments: Any) -> Answer:
        assert self._process
        case, started = attempt.case, time.monotonic()
        # Sampling stops short of the timeout by itself, so a round is cut off only if it alone takes that long.
        arguments |= {"provider": case.provider, "mode": case.mode}
        value = self._process.ask(
            step, answer, self._measure.timeout, lambda choices: self._scout(choices, case), **arguments
        )
        attempt.spent_s += time.monotonic() - started
        return value

    def _scout(self, choices: dict[str, str], stalled: Case | None = None) -> Iterable[None]:
        if stalled:
            self._lookahead.note_stall(self._code, self._suite, stalled)
        return self._lookahead.scout(self._code, self._recorder.upcoming(), choices)

    def _require_healthy_device(self, failure: Failure) -> None:
        """A failure is the case's only if the device still works."""
        if failure.status in RETRIED:
            self._pool.check_health(self._process)

    def _record(self, attempt: Attempt, result: Result) -> None:
        self._recorder.record(attempt.number, result, self._source_hash)
        self._pending.remove(attempt)
        if result.status in RETRIED:
            cause = (result.detail or "").partition("\n")[0]
            log.info(
                "%s %s %s %s: %s", result.status, self._suite.benchmark, attempt.case.provider, self._params, cause
            )
