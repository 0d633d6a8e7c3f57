"""Puts the results of a leased batch in the ledger. The last part of a tuned point also holds its final."""

import functools
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from farm.errors import Unavailable
from farm.execution import finals
from farm.execution.attempt import Attempt
from farm.execution.group_runner import Starting
from farm.ledger import runs
from farm.ledger.leases import Entry, Lease
from farm.records import Case, Environment, Group, Part, Result, RunRecord, Suite
from farm_workers.service.measurer import Measured, Measurer
from farm_workers.service.state import WorkerState

MAX_DEATHS = 3


def after_deaths(deaths: int) -> Result:
    return Result("crashed", detail=f"its worker died or was cut off {deaths} times while running it", attempts=deaths)


@dataclass(frozen=True)
class _Upcoming:
    """The group in hand, the rest of its batch, and the run's batches that nobody has taken yet."""

    lease: Lease
    suites: list[Suite]
    index: int

    def __iter__(self) -> Iterator[tuple[Suite, Group]]:
        yield from ((self.suites[group.suite], group) for group in self.lease.batch.groups[self.index :])
        with suppress(Unavailable):
            for batch in self.lease.batches_ahead():  # the run may have gained suites since the lease began
                yield from ((self.suites[one.suite], one) for one in batch.groups if one.suite < len(self.suites))


class BatchRecorder:
    def __init__(self, state: WorkerState, measurer: Measurer, lease: Lease, run: RunRecord) -> None:
        self._state, self._measurer, self._lease, self._run = state, measurer, lease, run
        self._running: int | None = None  # the case that the ledger would blame if this worker died

    def record_group(self, index: int, cases: list[tuple[int, Case]]) -> None:
        """Measures these cases of the batch's group."""
        if self._run.has_offers and self._copy_group(index, cases):
            return
        group = self._lease.batch.groups[index]
        suite, upcoming = self._run.suites[group.suite], _Upcoming(self._lease, self._run.suites, index)
        attempts = []
        for number, case in cases:
            if (deaths := self._lease.deaths.get(number, 0)) < MAX_DEATHS:
                attempts.append(Attempt(number, case, deaths))
            else:
                self._record(number, after_deaths(deaths), self._measurer.environment())
        if group.part:
            own = [attempt.case for attempt in attempts]
            yardsticks = finals.yardsticks(own, suite, group.part, with_defaults=False)
            attempts += [Attempt(None, one) for one in yardsticks if one not in own]
        last = None
        for event in self._measurer.measure(self._run.id, suite, group, attempts, upcoming, in_turn=suite.is_contest):
            if (row := event.attempt.number) is None:
                continue
            if isinstance(event, Starting):
                self._begin(row, event.is_proven)
            elif not self._record(row, event.result, event.environment, group.part):
                generation = self._lease.generations.get(row, 0)
                last = Entry(self._lease.number, row, generation, None, event.result, event.environment)
        if last:
            self._begin(last.case)
            entries = self._hold_final(suite, group, last, upcoming)
            self._state.persistently(lambda: self._lease.record_final(entries))
            self._running = None

    def _copy_group(self, index: int, cases: list[tuple[int, Case]]) -> bool:
        """Returns whether an earlier run's results still hold. A tuned point's include those of its final."""
        copies = self._state.persistently(lambda: self._measurer.copier.copies(self._lease, self._run, index))
        for number, case in cases if copies else ():
            self._record(number, copies[case].result, copies[case].environment)
        return bool(copies)

    def _begin(self, case: int, is_proven: bool = False) -> None:
        """Among cases that have run once, blame need be exact only after this batch has cost a worker."""
        if case != self._running and (not is_proven or self._lease.deaths or self._running is None):
            self._state.persistently(lambda: self._lease.begin(case))
            self._running = case

    def _record(self, case: int, result: Result, environment: Environment, part: Part | None = None) -> bool:
        """Returns False if it is a tuned point's last result, which is recorded with the final."""
        if part is None:
            self._state.persistently(lambda: self._lease.post_result(case, result, environment))
        elif not self._state.persistently(lambda: self._lease.record(case, result, environment, part)):
            return False
        self._running = None
        return True

    def _hold_final(self, suite: Suite, group: Group, last: Entry, upcoming: _Upcoming) -> list[Entry]:
        """Returns the finalists' new results, and `last` unless it is among them."""
        assert group.part
        candidates = self._state.persistently(lambda: self._candidates(group, last))
        chosen = {one.case: one for one in finals.finalists(candidates, suite)}
        entries, final_at = {(last.batch, last.case): last}, time.time()
        # The yardsticks come last, so that one which fails costs no finalist its process.
        cases = (*chosen, *finals.yardsticks(chosen, suite, group.part, with_defaults=True))
        stricter, attempts = (
            replace(suite, measure=finals.stricter(suite.measure)),
            [Attempt(None, one) for one in cases],
        )
        for event in self._measurer.measure(self._run.id, stricter, group, attempts, upcoming):
            if isinstance(event, Measured) and (first := chosen.get(event.attempt.case)):
                place = first.batch, first.number
                earlier = None if place == (last.batch, last.case) else first.result.status
                result = replace(event.result, final_at=final_at, compile_s=first.result.compile_s)
                entries[place] = Entry(*place, first.generation, earlier, result, event.environment)
        return list(entries.values())

    def _candidates(self, group: Group, last: Entry) -> list[finals.Candidate]:
        assert group.part
        ledger, first = self._lease.ledger, last.batch - group.part.index
        gpu_name = functools.cache(lambda key: runs.read_environment(ledger, self._run, key).gpu_name)
        candidates = []
        for stored in runs.read_batches(ledger, self._run, range(first, first + len(group.part.sizes))):
            for number, case in enumerate(stored.batch.groups[0].cases):
                is_last = (stored.number, number) == (last.batch, last.case)
                if result := last.result if is_last else stored.results.get(number):
                    name = last.environment.gpu_name if is_last else gpu_name(result.environment)
                    generation = stored.generations.get(number, 0)
                    candidates.append(finals.Candidate(case, result, name, stored.number, number, generation))
        return candidates
