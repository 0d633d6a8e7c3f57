"""One variant's measuring process, as it holds one group. If it is lost, a new one is brought back to where it was."""

import json
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import NoneType
from typing import Any, Protocol, TypeVar

from farm.records import RETRIED, Case, Group, Suite
from farm.secrets import text_without_secrets
from farm_workers.attempt import Attempt
from farm_workers.card import Card
from farm_workers.lookahead import Lookahead
from farm_workers.measuring.protocol import Ceiling, Checked, Failure, Loaded, Rechecked, Versions
from farm_workers.pool import Code, Pool
from farm_workers.processes import MeasuringProcess

Answer = TypeVar("Answer")

_WORTH_LOGGING_S = 1

log = logging.getLogger(__name__)


class Queue(Protocol):
    def begin(self, case: int, is_proven: bool = False) -> None: ...
    def forget_begun(self) -> None: ...
    def upcoming(self) -> Iterable[tuple[Suite, Group]]: ...


@dataclass(frozen=True)
class Equipment:
    """What a worker measures every group with."""

    pool: Pool
    lookahead: Lookahead
    card: Card | None
    queue: Queue


class CannotLoad(Exception):
    """The module or the benchmark function failed, which goes for every case of the variant."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Stand:
    def __init__(self, equipment: Equipment, code: Code, suite: Suite, group: Group) -> None:
        self.loaded: Loaded | None = None
        self.source_hash = code.variant.source.bundle
        self.versions: Versions | None = None
        self.has_own_python = code.variant.python is not None
        self._equipment, self._pool, self._code = equipment, equipment.pool, code
        self._suite, self._measure, self._group = suite, suite.measure, group
        self._no_truth: dict[str, Failure] = {}  # by mode
        self._placement = 0
        # What the present process holds:
        self._process: MeasuringProcess | None = None
        self._truth_mode: str | None = None
        self._checked: set[Case] = set()

    def bring_up(self, attempt: Attempt) -> None:
        """Makes sure that a process holds the inputs and the truth, and has checked this case."""
        loaded, case = self._load(attempt), attempt.case
        if case in self._checked:
            return
        needs_truth = loaded.reference is not None and case.provider in loaded.checked_providers
        if needs_truth and self._truth_mode != case.mode and case.mode not in self._no_truth:
            self._find_truth(attempt)
            self._load(attempt)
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
        assert self._process
        self._pool.wait_for_scrubbing()
        case, started = attempt.case, time.monotonic()
        arguments |= {"provider": case.provider, "mode": case.mode, "config": case.config}
        # Sampling stops short of the timeout by itself, so a round is cut off only if it alone takes that long.
        value = self._process.ask(
            step, answer, self._measure.timeout, lambda choices: self._scout(choices, case), **arguments
        )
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
        self._process = None

    def ceiling(self, dtype: str | None) -> Ceiling | None:
        return self._equipment.card.ceiling(dtype, self._process) if self._equipment.card else None

    def require_healthy_device(self, failure: Failure) -> None:
        """A failure is the case's only if the device still works."""
        if failure.status in RETRIED:
            self._pool.check_health(self._process)

    def log_output(self) -> None:
        if self._process and (printed := self._process.take_output()):
            printed = text_without_secrets(printed, self._code.variant.env)
            log.info("%s %s printed:\n%s", self._suite.benchmark, self._group.params, printed)

    def _load(self, attempt: Attempt) -> Loaded:
        if self.loaded and self._process and self._process.is_alive:
            self._begin(attempt)
            return self.loaded
        self._process, self._truth_mode, self._checked = None, None, set()
        measure = self._measure
        self._pool.prepare(self._code)  # so that the case is not blamed for a worker lost while a process starts
        self._begin(attempt)
        try:
            opened = self._pool.open(self._code, measure.timeout)
            self.source_hash, self.versions = opened.source_hash, opened.process.versions
            self.loaded = opened.process.ask(
                "load",
                Loaded,
                measure.timeout,
                self._scout,
                attribute=self._suite.attribute,
                params=json.loads(self._group.params),
                seed=measure.seed,
                compile_ahead=measure.compile_ahead and self._equipment.card is not None,
                placement=self._placement,
            )
        except Failure as failure:
            raise CannotLoad(failure) from None
        self._process = opened.process
        return self.loaded

    def _make_room(self) -> bool:
        """Ends the worker's other processes. Inputs that lie in the memory reserve hold all of it, so they move."""
        must_move = self._equipment.card is not None and not self._placement
        if must_move:
            self.move_inputs()
        return self._pool.end_all(but=self._code) or must_move

    def _begin(self, attempt: Attempt) -> None:
        if attempt.number is not None:
            self._equipment.queue.begin(attempt.number, is_proven=attempt.case in self._checked)

    def _find_truth(self, attempt: Attempt, is_last_try: bool = False) -> None:
        assert self._process
        mode = attempt.case.mode
        self._checked.clear()
        try:
            self._process.ask(
                "find_truth", NoneType, self._measure.timeout, self._scout, mode=mode, is_last_try=is_last_try
            )
            self._truth_mode = mode
        except Failure as failure:
            if failure.status == "oom" and not is_last_try:
                self._make_room()
                self._load(attempt)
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

    def _scout(self, choices: dict[str, str], stalled: Case | None = None) -> Iterable[None]:
        lookahead = self._equipment.lookahead
        if stalled:
            lookahead.note_stall(self._code, self._suite, stalled)
        return lookahead.scout(self._code, self._equipment.queue.upcoming(), choices)
