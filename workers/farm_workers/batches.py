"""The Celery task: leases a batch, measures what is not yet recorded, and gives the batch back."""

import functools
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress

from farm.errors import BadInput, Unavailable
from farm.ledger import leases, runs
from farm.ledger.connection import Ledger
from farm.ledger.leases import Lease, LeaseLost
from farm.records import Group, Run, Suite
from farm_workers.card import Card
from farm_workers.lookahead import Lookahead
from farm_workers.pool import Pool
from farm_workers.processes import Unhealthy
from farm_workers.recording import Recorder
from farm_workers.shift import Shift, Stopping
from farm_workers.stand import Equipment
from farm_workers.turns import SLICE_S, Turns

_HEALTH_RETRY_S = 10

log = logging.getLogger(__name__)


class BatchRunner:
    def __init__(self, ledger: Ledger, shift: Shift, pool: Pool, queues: list[str]) -> None:
        self._ledger, self._shift, self._pool, self._queues = ledger, shift, pool, queues
        self._turns = Turns()
        self._group_in_hand = 0
        self._read_run = functools.lru_cache(16)(functools.partial(runs.read_run, ledger))
        card = Card(shift.seat.gpu, pool.count_alive) if shift.seat.gpu else None
        self._recorder = Recorder(ledger, shift, Equipment(pool, Lookahead(pool), card, self))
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

    def forget_begun(self) -> None:
        """A result clears the ledger's note of which case is running."""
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
            is_measured = self._take_turn(lease, shift.persistently(lambda: self._read_run(leases.run_of(ref))))
            self._pool.unload()
            shift.persistently(lease.confirm)
            finished = is_measured
        except (LeaseLost, BadInput):
            log.info("dropped batch %s: it was cancelled, removed or given to another worker", ref)
        finally:
            shift.lease, shift.state = None, "idle"
            shift.persistently(lambda: lease.release(finished, hand_on=not shift.stopping.is_set()))

    def _take_turn(self, lease: Lease, run: Run) -> bool:
        """Returns whether every case is measured."""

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
                self._recorder.measure(lease, run, group, cases)
            return True
        finally:
            self._turns.charge(run.user, time.monotonic() - slice_started)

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
