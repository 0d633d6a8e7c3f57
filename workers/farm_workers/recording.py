"""Has a group measured, and puts its results in the ledger. The last part of a tuned point also holds its final."""

import functools
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext

from msgspec.structs import replace

import farm
from farm.errors import Unavailable
from farm.gpus import driver_version
from farm.home import folder, host_name
from farm.ledger import runs
from farm.ledger.connection import Ledger
from farm.ledger.leases import Entry, Lease, LeaseLost
from farm.records import Case, Environment, Group, Part, Result, Run, Suite
from farm.sources import bundle
from farm_workers import finals
from farm_workers.attempt import Attempt
from farm_workers.groups import GroupRun
from farm_workers.measuring.protocol import Failure
from farm_workers.pool import Code
from farm_workers.processes import Unhealthy
from farm_workers.shift import Shift, Stopping
from farm_workers.stand import Equipment, Stand

MAX_DEATHS = 3

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, ledger: Ledger, shift: Shift, equipment: Equipment) -> None:
        self._ledger, self._shift, self._equipment = ledger, shift, equipment
        self._folder_of = functools.lru_cache(64)(self._unpack)
        self._driver_version = driver_version() if shift.seat.gpu else None

    def measure(self, lease: Lease, run: Run, group: Group, cases: list[tuple[int, Case]]) -> None:
        suite = run.suites[group.suite]
        held_back: list[Entry] = []

        def record(number: int, result: Result, environment: Environment, part: Part | None = group.part) -> None:
            if part is None:
                self._shift.persistently(lambda: lease.post_result(number, result, environment))
            elif not self._shift.persistently(lambda: lease.record(number, result, environment, part)):
                generation = lease.generations.get(number, 0)
                return held_back.append(Entry(lease.number, number, generation, None, result, environment))
            self._equipment.queue.forget_begun()

        attempts = []
        for number, case in cases:
            if (deaths := lease.deaths.get(number, 0)) < MAX_DEATHS:
                attempts.append(Attempt(number, case, deaths))
            else:
                detail = f"its worker died or was cut off {deaths} times while running it"
                record(number, Result("crashed", detail=detail, attempts=deaths), self._environment(None), None)
        if group.part:
            own = [attempt.case for attempt in attempts]
            attempts += [
                Attempt(None, one) for one in finals.yardsticks(own, suite, group.part, False) if one not in own
            ]
        self._run(
            run, suite, group, attempts, lambda one, *found: None if one.number is None else record(one.number, *found)
        )
        for last in held_back:
            self._equipment.queue.begin(last.case)
            entries = self._hold_final(run, suite, group, last)
            self._shift.persistently(functools.partial(lease.record_final, entries))
            self._equipment.queue.forget_begun()

    def _run(
        self,
        run: Run,
        suite: Suite,
        group: Group,
        attempts: list[Attempt],
        deliver: Callable[[Attempt, Result, Environment], None],
    ) -> None:
        pool, waiting = self._equipment.pool, list(attempts)

        def finish(attempt: Attempt, result: Result, stand: Stand | None) -> None:
            waiting.remove(attempt)
            deliver(attempt, result, self._environment(stand))

        try:
            variants = [suite.variant(name) for name in dict.fromkeys(attempt.case.variant for attempt in attempts)]
            plot = suite.attribute if suite.source.runs_as else None
            codes = {one.name: Code(run.id, one, self._folder_of(run.id, one.source.bundle), plot) for one in variants}
            pool.variants = max(1, len(suite.variants))
            with self._equipment.card.in_use() if self._equipment.card else nullcontext():
                GroupRun(self._equipment, codes, suite, group, finish).measure(attempts)
        except (LeaseLost, Stopping, Unhealthy):
            raise
        except Exception as error:
            # Handing the batch back would fail again for ever. Cases that have a result keep it.
            log.exception("cannot measure %s %s", suite.benchmark, group.params)
            pool.end_all()
            failure = Failure("error", f"the worker could not run it: {type(error).__name__}: {error}")
            for attempt in list(waiting):
                finish(attempt, attempt.failed(failure, None), None)

    def _hold_final(self, run: Run, suite: Suite, group: Group, last: Entry) -> list[Entry]:
        """Returns the finalists' new results, and `last` unless it is among them."""
        assert group.part
        chosen = {
            one.case: one
            for one in finals.finalists(self._shift.persistently(lambda: self._candidates(run, group, last)))
        }
        entries = {(last.batch, last.case): last}
        final_at = time.time()

        def enter(attempt: Attempt, result: Result, environment: Environment) -> None:
            if first := chosen.get(attempt.case):
                earlier = None if (first.batch, first.number) == (last.batch, last.case) else first.result.status
                result = replace(result, final_at=final_at, compile_s=first.result.compile_s)
                entries[first.batch, first.number] = Entry(
                    first.batch, first.number, first.generation, earlier, result, environment
                )

        # The yardsticks come last, so that one which fails costs no finalist its process.
        attempts = [Attempt(None, case) for case in (*chosen, *finals.yardsticks(chosen, suite, group.part, True))]
        self._run(run, replace(suite, measure=finals.stricter(suite.measure)), group, attempts, enter)
        return list(entries.values())

    def _candidates(self, run: Run, group: Group, last: Entry) -> list[finals.Candidate]:
        assert group.part
        first = last.batch - group.part.index
        gpu_name = functools.cache(lambda key: runs.read_environment(self._ledger, run, key).gpu_name)
        candidates = []
        for stored in runs.read_batches(self._ledger, run, range(first, first + len(group.part.sizes))):
            for number, case in enumerate(stored.batch.groups[0].cases):
                is_last = (stored.number, number) == (last.batch, last.case)
                if result := last.result if is_last else stored.results.get(number):
                    name = last.environment.gpu_name if is_last else gpu_name(result.environment)
                    generation = stored.generations.get(number, 0)
                    candidates.append(finals.Candidate(case, result, name, stored.number, number, generation))
        return candidates

    def _environment(self, stand: Stand | None) -> Environment:
        seat = self._shift.seat
        versions = (
            stand.versions if stand and (stand.versions or stand.has_own_python) else self._equipment.pool.versions
        )
        return Environment(
            host=host_name(),
            worker=seat.name,
            farm_version=farm.__version__,
            gpu_name=seat.gpu.name if seat.gpu else None,
            gpu_uuid=seat.gpu.uuid if seat.gpu else None,
            driver_version=self._driver_version,
            source_hash=stand.source_hash if stand else None,
            **(vars(versions) if versions else {}),
        )

    def _unpack(self, run_id: str, digest: str | None) -> str | None:
        if digest is None:
            return None
        frozen = self._shift.persistently(lambda: runs.read_bundle(self._ledger, run_id, digest))
        try:
            return str(bundle.unpack(frozen, folder("sources")))
        except (OSError, Unavailable) as error:
            raise Unhealthy(f"cannot unpack a run's sources: {error}") from None
