"""The Celery task: leases a batch, measures what is not yet recorded, and gives the batch back."""

import functools
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress

import farm
from farm.errors import BadInput, Unavailable
from farm.gpus import driver_version
from farm.home import folder, host_name
from farm.ledger import leases, runs
from farm.ledger.connection import Ledger
from farm.ledger.leases import Lease, LeaseLost
from farm.records import Case, Environment, Group, Result, Run, Source, Suite
from farm.sources import bundle
from farm_workers.attempt import Attempt
from farm_workers.card import Card
from farm_workers.groups import Equipment, GroupRun
from farm_workers.lookahead import Lookahead
from farm_workers.measuring.protocol import Failure
from farm_workers.pool import Code, Pool
from farm_workers.processes import Unhealthy
from farm_workers.shift import Shift, Stopping
from farm_workers.turns import SLICE_S, Turns

MAX_DEATHS = 3
_HEALTH_RETRY_S = 10

log = logging.getLogger(__name__)


class BatchRunner:
    def __init__(self, ledger: Ledger, shift: Shift, pool: Pool, queues: list[str]) -> None:
        self._ledger, self._shift, self._pool, self._queues = ledger, shift, pool, queues
        self._turns = Turns()
        self._group_in_hand = 0
        self._read_run = functools.lru_cache(16)(functools.partial(runs.read_run, ledger))
        self._root_of = functools.lru_cache(64)(self._unpack)
        gpu = shift.seat.gpu
        self._driver_version = driver_version() if gpu else None
        self._equipment = Equipment(pool, Lookahead(pool), Card(gpu, pool.count_alive) if gpu else None)
        self._begun: int | None = None

    def run_batch(self, ref: str) -> None:
        with self._shift.device_lock, suppress(Stopping):
            try:
                self._lease_and_measure(ref)
            except Unhealthy as problem:
                self._wait_until_healthy(problem)  # while this task runs, Celery takes no other
            finally:
                self._pool.mark_used()

    def get_ready(self) -> None:
        with self._shift.device_lock:
            try:
                self._pool.check_health()
            except Unhealthy as problem:
                self._wait_until_healthy(problem)
            self._pool.mark_used()
            self._shift.state = "idle"

    def begin(self, case: int, is_proven: bool = False) -> None:
        """Among cases that have run once, blame need be exact only after this batch has cost a worker."""
        lease = self._shift.lease
        assert lease
        if case != self._begun and (not is_proven or lease.deaths or self._begun is None):
            self._shift.persistently(lambda: lease.begin(case))
            self._begun = case

    def record(self, case: int, result: Result, source_hash: str | None) -> None:
        lease, seat = self._shift.lease, self._shift.seat
        assert lease and self._pool.versions
        environment = Environment(
            host=host_name(),
            worker=seat.name,
            farm_version=farm.__version__,
            gpu_name=seat.gpu.name if seat.gpu else None,
            gpu_uuid=seat.gpu.uuid if seat.gpu else None,
            driver_version=self._driver_version,
            source_hash=source_hash,
            **vars(self._pool.versions),
        )
        self._shift.persistently(lambda: lease.record(case, result, environment))
        self._begun = None

    def upcoming(self) -> Iterator[tuple[Suite, Group]]:
        """The group in hand, the rest of its batch, and the run's batches that nobody has taken yet."""
        lease = self._shift.lease
        assert lease
        suites = self._read_run(leases.run_of(lease.ref)).suites
        yield from ((suites[group.suite], group) for group in lease.batch.groups[self._group_in_hand :])
        with suppress(Unavailable):
            for batch in lease.batches_ahead():
                yield from ((suites[group.suite], group) for group in batch.groups)

    def _lease_and_measure(self, ref: str) -> None:
        shift = self._shift
        shift.interrupt()
        token, is_gpu = f"{shift.seat.id}/{secrets.token_hex(4)}", shift.seat.gpu is not None
        lease = shift.persistently(lambda: leases.take_lease(self._ledger, ref, token, is_gpu))
        if lease is None:
            return
        shift.lease, shift.state, shift.has_worked, self._begun = lease, "busy", True, None
        finished = False
        try:
            finished = self._take_turn(lease, shift.persistently(lambda: self._read_run(leases.run_of(ref))))
            self._pool.unload()
        except (LeaseLost, BadInput):
            log.info("dropped batch %s: it was cancelled, removed or given to another worker", ref)
        finally:
            shift.lease, shift.state = None, "idle"
            shift.persistently(lambda: lease.release(finished, hand_on=not shift.stopping.is_set()))

    def _take_turn(self, lease: Lease, run: Run) -> bool:
        """Returns whether the batch is finished."""

        def rivals() -> set[str]:
            return self._shift.persistently(lambda: leases.rival_users(self._ledger, run.id, self._queues))

        if self._turns.must_wait(run.user, rivals()):
            return False
        slice_started = time.monotonic()
        try:
            for self._group_in_hand, (group, cases) in enumerate(lease.batch.numbered()):
                if not (cases := [(number, case) for number, case in cases if not lease.is_recorded(number)]):
                    continue
                if time.monotonic() - slice_started > SLICE_S:
                    if rivals():
                        return False
                    slice_started = time.monotonic()
                self._measure_group(lease, run, group, cases)
            return True
        finally:
            self._turns.charge(run.user, time.monotonic() - slice_started)

    def _measure_group(self, lease: Lease, run: Run, group: Group, cases: list[tuple[int, Case]]) -> None:
        suite = run.suites[group.suite]
        attempts = [Attempt(number, case, lease.deaths.get(number, 0)) for number, case in cases]
        for attempt in attempts:
            if attempt.deaths >= MAX_DEATHS:
                detail = f"its worker died or was cut off {attempt.deaths} times while running it"
                self.record(attempt.number, Result("crashed", detail=detail, attempts=attempt.deaths), None)
        attempts = [attempt for attempt in attempts if attempt.deaths < MAX_DEATHS]
        try:
            code = Code(run.id, suite.source, self._root_of(run.id, suite.source))
            GroupRun(self._equipment, code, suite, group, self).measure(attempts)
        except (LeaseLost, Stopping, Unhealthy):
            raise
        except Exception as error:
            # Handing the batch back would fail again for ever. Cases that have a result keep it.
            log.exception("cannot measure %s %s", suite.benchmark, group.params)
            self._pool.end_all()
            for attempt in attempts:
                failure = Failure("error", f"the worker could not run it: {type(error).__name__}: {error}")
                self.record(attempt.number, attempt.failed(failure, None), None)

    def _unpack(self, run_id: str, source: Source) -> str | None:
        if (digest := source.bundle) is None:
            return None
        frozen = self._shift.persistently(lambda: runs.read_bundle(self._ledger, run_id, digest))
        try:
            return str(bundle.unpack(frozen, folder("sources")) / source.root)
        except (OSError, Unavailable) as error:
            raise Unhealthy(f"cannot unpack a run's sources: {error}") from None

    def _wait_until_healthy(self, problem: Unhealthy | None) -> None:
        shift = self._shift
        while problem:
            if shift.note != str(problem):
                log.error("taking no work, because of a failed health check: %s", problem)
            shift.state, shift.note = "unhealthy", str(problem)
            self._pool.end_all()
            if shift.stopping.wait(_HEALTH_RETRY_S):
                raise Stopping
            try:
                self._pool.check_health()
                problem = None
            except Unhealthy as again:
                problem = again
        log.info("healthy again")
        shift.state, shift.note = "idle", None
