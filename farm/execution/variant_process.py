"""One variant's measuring process, as it holds one group. If it is lost, a new one is brought back to where it was."""

import json
import logging
import time
from collections.abc import Callable
from types import NoneType
from typing import Any

from farm.execution.attempt import Attempt
from farm.execution.card_monitor import CardMonitor
from farm.execution.executor import Answer, Executor
from farm.measuring.protocol import Ceiling, Checked, Failure, Loaded, Rechecked
from farm.records import RETRIED, Case, Group, Suite

_WORTH_LOGGING_S = 1

log = logging.getLogger(__name__)


class CannotLoad(Exception):
    """The module or the benchmark function failed, which goes for every case of the variant."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class VariantProcess:
    def __init__(self, executor: Executor, card: CardMonitor | None, suite: Suite, group: Group) -> None:
        self.loaded: Loaded | None = None
        self._executor, self._card = executor, card
        self._suite, self._measure, self._group = suite, suite.measure, group
        self._no_truth: dict[str, Failure] = {}  # by mode
        self._placement = 0
        self.unfinished: list[str] = []  # providers, which a source may get ready together
        # What the present process holds:
        self._has_inputs = False
        self._truth_mode: str | None = None
        self._checked: set[Case] = set()

    def prepare(self) -> None:
        if not self._is_loaded:
            self._executor.prepare()

    def has_checked(self, case: Case) -> bool:
        return self._is_loaded and case in self._checked

    def bring_up(self, attempt: Attempt) -> None:
        """Makes sure that a process holds the inputs and the truth, and has checked this case."""
        loaded, case = self._load(), attempt.case
        if case in self._checked:
            return
        needs_truth = loaded.reference is not None and case.provider in loaded.checked_providers
        if needs_truth and self._truth_mode != case.mode and case.mode not in self._no_truth:
            self._find_truth(attempt)
            self._load()
        if needs_truth and (failure := self._no_truth.get(case.mode)):
            self._go_without_truth(attempt, loaded.reference or "", failure)
        timer = attempt.timer or self._measure.timer
        checked = self.ask_about(attempt, "check", Checked, timer=timer, cache=self._measure.cache)
        attempt.checked = attempt.checked or checked
        attempt.warnings += filter(None, [checked.why_unchecked])
        if checked.first_call_s > _WORTH_LOGGING_S:
            took = checked.first_call_s
            log.info("%s %s %s: the first call took %.1f s", case.provider, case.mode, self._group.params, took)
        self._checked.add(case)

    def recheck(self, attempt: Attempt) -> None:
        """The process then lets the case go."""
        self.bring_up(attempt)
        try:
            while not (found := self.ask_about(attempt, "recheck", Rechecked, is_timed=bool(attempt.rounds))).is_done:
                pass
        finally:
            self.check_again(attempt.case)
        attempt.rechecked = found

    def ask_about(self, attempt: Attempt, step: str, answer: type[Answer], **arguments: Any) -> Answer:
        case, started = attempt.case, time.monotonic()
        arguments |= {"provider": case.provider, "mode": case.mode, "config": case.config}
        # Sampling stops short of the timeout by itself, so a round is cut off only if it alone takes that long.
        value = self._executor.ask(step, answer, self._measure.timeout, **arguments)
        attempt.spent_s += time.monotonic() - started
        return value

    def with_room(self, step: Callable[[], Answer]) -> Answer:
        """Out of memory, it tries again if it can make room."""
        try:
            return step()
        except (Failure, CannotLoad) as error:
            failure = error.failure if isinstance(error, CannotLoad) else error
            if failure.status != "oom" or not self._make_room():
                raise
        return step()

    def check_again(self, case: Case) -> None:
        self._checked.discard(case)

    def move_inputs(self) -> None:
        """The next step makes them anew, elsewhere in the card's memory."""
        self._placement += 1
        self._has_inputs = False

    def ceiling(self, dtype: str | None) -> Ceiling | None:
        return self._card.ceiling(dtype, self._executor) if self._card else None

    def require_healthy_device(self, failure: Failure) -> None:
        """A failure is the case's only if the device still works."""
        if failure.status in RETRIED:
            self._executor.check_health()

    @property
    def _is_loaded(self) -> bool:
        return self._has_inputs and self._executor.is_alive

    def _load(self) -> Loaded:
        if self.loaded and self._is_loaded:
            return self.loaded
        self._has_inputs, self._truth_mode, self._checked = False, None, set()
        try:
            self._executor.open(self._measure.timeout)
            self.loaded = self._executor.ask(
                "load",
                Loaded,
                self._measure.timeout,
                attribute=self._suite.attribute,
                params=json.loads(self._group.params),
                seed=self._measure.seed,
                compile_ahead=self._measure.compile_ahead and self._card is not None,
                placement=self._placement,
                providers=self.unfinished,
            )
        except Failure as failure:
            raise CannotLoad(failure) from None
        self._has_inputs = True
        return self.loaded

    def _make_room(self) -> bool:
        """Ends the worker's other processes. Inputs that lie in the memory reserve hold all of it, so they move."""
        must_move = self._card is not None and not self._placement
        if must_move:
            self.move_inputs()
        return self._executor.end_others() or must_move

    def _find_truth(self, attempt: Attempt, is_last_try: bool = False) -> None:
        mode = attempt.case.mode
        self._checked.clear()
        try:
            self._executor.ask("find_truth", NoneType, self._measure.timeout, mode=mode, is_last_try=is_last_try)
            self._truth_mode = mode
        except Failure as failure:
            if failure.status == "oom" and not is_last_try:
                self._make_room()
                self._load()
                return self._find_truth(attempt, is_last_try=True)
            self.require_healthy_device(failure)
            self._no_truth[mode] = failure

    def _go_without_truth(self, attempt: Attempt, reference: str, failure: Failure) -> None:
        case = attempt.case
        if case.provider == reference:
            raise Failure(failure.status, failure.detail)
        has_row = Case(reference, case.mode, variant=case.variant) in self._group.cases
        if failure.status in ("error", "wrong") and not has_row:
            # A run that checks nothing must not look fine.
            raise Failure("error", f"the reference failed: {failure.detail}")
        cause = failure.detail.partition("\n")[0]
        attempt.warnings.append(f"not checked, because the reference gave no answer ({failure.status}: {cause})")
