"""Puts the results of a leased batch in the ledger. Whoever has a tuned point's last also holds its final."""

import dataclasses
import logging
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from farm.errors import BadInput, Unavailable
from farm.execution import finals
from farm.execution.attempt import Attempt
from farm.execution.group_runner import Starting
from farm.ledger.leases import Entry, Lease, LeaseLost
from farm.records import Case, Environment, Group, Part, Result, RunRecord, Suite
from farm_workers.service.measurer import Measured, Measurer
from farm_workers.service.profiling import Timed, with_counters_of
from farm_workers.service.searching import import_model_meanwhile, read_candidates
from farm_workers.service.state import Stopping, WorkerState

MAX_DEATHS = 3
_MOST_HELD = 64

log = logging.getLogger(__name__)


def after_deaths(deaths: int) -> Result:
    return Result("crashed", detail=f"its worker died or was cut off {deaths} times while running it", attempts=deaths)


@dataclasses.dataclass(frozen=True)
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
        self._searcher = measurer.searcher
        self._running: int | None = None  # the case that the ledger would blame if this worker died
        self._held: list[tuple[int, Timed, Environment]] = []  # if the worker stops meanwhile, they are timed again

    def record_group(self, index: int, cases: list[tuple[int, Case]]) -> None:
        """Measures these cases of the batch's group."""
        if self._run.has_offers and self._copy_group(index, cases):
            return
        group = self._lease.batch.groups[index]
        suite, upcoming = self._run.suites[group.suite], _Upcoming(self._lease, self._run.suites, index)
        if suite.search:
            import_model_meanwhile()
        attempts, last = [], None
        for number, case in cases:
            if (deaths := self._lease.deaths.get(number, 0)) < MAX_DEATHS:
                attempts.append(Attempt(number, case, deaths))
                continue
            # What follows a last result has tries of its own, since the deaths may have been the case's or its.
            part = group.part if suite.search and deaths < 2 * MAX_DEATHS else None
            last = self._record(number, after_deaths(deaths), self._measurer.environment(), part)
        if group.part:
            own = [attempt.case for attempt in attempts]
            yardsticks = finals.yardsticks(own, suite, group.part, with_defaults=False)
            attempts += [Attempt(None, one) for one in yardsticks if one not in own]
        since = time.monotonic()
        for event in self._measurer.measure(self._run.id, suite, group, attempts, upcoming, in_turn=suite.is_contest):
            if (row := event.attempt.number) is None:
                continue
            if isinstance(event, Starting):
                self._begin(row, event.is_proven)
                continue
            before, since = since, time.monotonic()
            result = replace(event.result, worker_s=round(since - before, 4)) if suite.search else event.result
            if suite.measure.counters and result.status == "ok":
                self._held.append(
                    (row, Timed(suite, group, event.attempt.case, result, event.choices), event.environment)
                )
            else:
                last = self._record(row, result, event.environment, group.part)
        if self._held and (group.part or len(self._held) >= _MOST_HELD):
            last = self.record_held()
        if last:
            self._begin(last.case)
            entries = self._conclude(suite, group, last, upcoming)
            self._state.persistently(lambda: self._lease.record_final(entries))
            self._running = None

    def record_held(self) -> Entry | None:
        """Profiles the cases that wait for their counters. Returns as `_record` does."""
        if not self._held:
            return None
        held, self._held, last = self._held, [], None
        self._measurer.profiler.add_counters(self._run.id, [timed for _, timed, _ in held])
        for row, timed, environment in held:
            last = self._record(row, timed.result, environment, timed.group.part)
        return last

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

    def _record(self, case: int, result: Result, environment: Environment, part: Part | None = None) -> Entry | None:
        """Returns it unrecorded if it is the last that its parts lack, so that the run does not end too soon."""
        if part is None:
            self._state.persistently(lambda: self._lease.post_result(case, result, environment))
        elif not self._state.persistently(lambda: self._lease.record(case, result, environment, part)):
            return Entry(self._lease.number, case, self._lease.generations.get(case, 0), None, result, environment)
        self._running = None
        return None

    def _conclude(self, suite: Suite, group: Group, last: Entry, upcoming: _Upcoming) -> list[Entry]:
        """Adds a search's next generation, or holds the final. Returns what is left to record."""
        assert group.part
        ledger, part, run = self._lease.ledger, group.part, self._run
        if suite.search:
            try:
                ended = self._state.persistently(lambda: self._searcher.advance(self._run.id, group, last))
            except (BadInput, LeaseLost, Stopping):
                raise
            except Exception as error:  # handing the batch back would fail again for ever
                log.exception("cannot go on with the search of %s %s", suite.benchmark, group.params)
                detail = f"the search ended here, since the worker could not go on: {type(error).__name__}: {error}"
                return [dataclasses.replace(last, result=Result("error", detail=detail))]
            if ended is None:
                return [last]
            run = ended
        numbers = run.batches_of_point(last.batch, part)
        candidates = self._state.persistently(lambda: read_candidates(ledger, run, numbers, last))
        return self._hold_final(suite, group, last, candidates, upcoming)

    def _hold_final(
        self, suite: Suite, group: Group, last: Entry, candidates: list[finals.Candidate], upcoming: _Upcoming
    ) -> list[Entry]:
        """Returns the finalists' new results, and `last` unless it is among them."""
        assert group.part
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
                result = replace(
                    event.result, final_at=final_at, compile_s=first.result.compile_s, worker_s=first.result.worker_s
                )
                result = with_counters_of(first.result, result) if suite.measure.counters else result
                entries[place] = Entry(*place, first.generation, earlier, result, event.environment)
        return list(entries.values())
