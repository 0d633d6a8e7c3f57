"""The Celery task: leases a batch, measures what is not yet recorded, and gives the batch back."""

import functools
import logging
import secrets
import time
from collections import defaultdict
from contextlib import suppress

from farm.errors import BadInput
from farm.ledger import head_starts, leases, runs
from farm.ledger.connection import Ledger
from farm.ledger.leases import Lease, LeaseLost, Rivals
from farm.records import RunRecord
from farm_workers.processes.pool import Pool
from farm_workers.processes.server_handle import Unhealthy
from farm_workers.service.early_imports import EarlyImports
from farm_workers.service.fair_share import LOOK_EVERY_S, SLICE_S, FairShare
from farm_workers.service.logs import naming_run
from farm_workers.service.measurer import Measurer
from farm_workers.service.recording import BatchRecorder
from farm_workers.service.scripts import ScriptRecorder
from farm_workers.service.state import Stopping, WorkerState

_HEALTH_RETRY_S = 10

log = logging.getLogger(__name__)


class BatchRunner:
    def __init__(self, ledger: Ledger, state: WorkerState, pool: Pool, routes: list[str]) -> None:
        self._ledger, self._state, self._pool, self._routes = ledger, state, pool, routes
        self._fair_shares: defaultdict[int, FairShare] = defaultdict(FairShare)  # by priority
        # By how many batches it has, since a run may grow.
        self._read_run = functools.lru_cache(16)(lambda run_id, batches: runs.read_run(ledger, run_id))
        self._measurer = Measurer(ledger, state, pool)
        self._early_imports = EarlyImports(ledger, state, pool, self._measurer.sources)

    def run_batch(self, ref: str) -> None:
        with self._state.device_lock, suppress(Stopping):
            try:
                if head_starts.is_head_start(ref):
                    self._early_imports.take(ref)
                else:
                    with naming_run(leases.run_of(ref)):
                        self._lease_and_measure(ref)
            except Unhealthy as problem:
                self._wait_until_healthy(problem)  # while this task runs, Celery takes no other
            finally:
                self._pool.mark_used()

    def get_ready(self) -> None:
        with self._state.device_lock:
            try:
                self._pool.check_health()
            except Unhealthy as problem:
                self._wait_until_healthy(problem)
            self._pool.mark_used()
            self._state.activity = "idle"

    def _lease_and_measure(self, ref: str) -> None:
        state = self._state
        state.interrupt()
        token, is_gpu = f"{state.slot.id}/{secrets.token_hex(4)}", state.slot.gpu is not None
        lease = state.persistently(lambda: leases.take_lease(self._ledger, ref, token, is_gpu))
        if lease is None:
            return
        state.lease, state.activity, state.has_worked = lease, "busy", True
        finished = False
        try:
            run = state.persistently(lambda: self._read_run(leases.run_of(ref), lease.batches_in_run))
            is_measured = self._take_turn(lease, run)
            self._pool.unload()
            state.persistently(lease.confirm)
            finished = is_measured
        except (LeaseLost, BadInput):
            log.info("dropped batch %s: it was cancelled, removed or given to another worker", ref)
        finally:
            state.lease, state.activity = None, "idle"
            state.persistently(lambda: lease.release(finished, hand_on=not state.stopping.is_set()))

    def _take_turn(self, lease: Lease, run: RunRecord) -> bool:
        """Returns whether every case is measured."""

        def look() -> Rivals:
            return self._state.persistently(lambda: leases.rivals(self._ledger, run.id, self._routes))

        rivals = look()
        fair_share = self._fair_shares[rivals.priority]
        if self._state.draining.is_set() or rivals.is_outranked or fair_share.must_wait(run.user, rivals.users):
            return False
        if not self._measurer.sources.are_ready(run, lease, patience_s=0.02 if rivals.users else 0.25):
            self._state.persistently(lease.postpone)
            fair_share.charge(run.user, SLICE_S)  # or other users would wait for this one to catch up
            return False
        slice_started = looked = time.monotonic()
        recorder, is_measured = BatchRecorder(self._state, self._measurer, lease, run), False
        try:
            first = lease.batch.groups[0]
            if run.suites[first.suite].is_script:  # it keeps the worker, since it would have to start again
                for number in range(len(first.cases)):
                    ScriptRecorder(self._state, self._measurer, self._pool, lease, run, number).record()
                return True
            for index, (_, cases) in enumerate(lease.batch.numbered()):
                if not (cases := [(number, case) for number, case in cases if not lease.is_recorded(number)]):
                    continue
                if time.monotonic() - looked > LOOK_EVERY_S:
                    rivals, looked = look(), time.monotonic()
                    if looked - slice_started > SLICE_S:
                        if rivals.users:
                            break
                        slice_started = looked
                if rivals.is_outranked or self._state.draining.is_set():
                    break
                recorder.record_group(index, cases)
            else:
                is_measured = True
            recorder.record_held()
            return is_measured
        finally:
            fair_share.charge(run.user, time.monotonic() - slice_started)

    def _wait_until_healthy(self, problem: Unhealthy | None) -> None:
        state = self._state
        while problem:
            if state.note != str(problem):
                log.error("taking no work, because of a failed health check: %s", problem)
            state.activity, state.note = "unhealthy", str(problem)
            self._pool.end_all()
            if state.stopping.wait(_HEALTH_RETRY_S):
                raise Stopping
            try:
                self._pool.check_health()
                problem = None
            except Unhealthy as again:
                problem = again
        log.info("healthy again")
        state.activity, state.note = "idle", None
