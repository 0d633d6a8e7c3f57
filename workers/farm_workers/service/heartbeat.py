"""The worker's second thread: renews its lease, keeps it on the roster, and sweeps for lost work."""

import logging
import os
from contextlib import suppress

from farm.errors import Unavailable
from farm.ledger import leases
from farm.ledger.connection import Ledger
from farm.records import FORMAT
from farm_workers.processes.pool import Pool
from farm_workers.service.state import IDLE, WORKING, WorkerState

TICK_S = 0.5

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self, ledger: Ledger, state: WorkerState, pool: Pool, pulse: int) -> None:
        self._ledger, self._state, self._pool, self._pulse = ledger, state, pool, pulse
        self._refused: set[str] = set()
        self._trouble: str | None = None

    def beat(self) -> None:
        while not self._state.stopping.is_set():
            try:
                self._tend_ledger()
                if self._trouble:
                    log.info("the server is back")
                self._trouble = None
            except Unavailable as error:
                if not self._trouble:
                    log.warning("%s", error)
                self._trouble = str(error)
            self._tend_host()
            self._state.stopping.wait(TICK_S)

    def _tend_ledger(self) -> None:
        lease = self._state.lease
        found = leases.beat(self._ledger, self._state.record(), lease)
        if lease and not found.is_held:
            self._state.lost_lease = lease
        for run, version in found.too_new.items():
            if run not in self._refused:
                self._refused.add(run)
                log.error(
                    "refusing run %s: it has format %d, and this worker reads %d. Upgrade farm.", run, version, FORMAT
                )

    def _tend_host(self) -> None:
        state = self._state
        if state.draining.is_set() and state.lease is None:
            state.stopping.set()
        is_working = state.has_worked or state.lease is not None or state.activity == "starting"
        state.has_worked = False
        with suppress(OSError):
            os.write(self._pulse, WORKING if is_working else IDLE)
        if state.device_lock.acquire(blocking=False):
            try:
                self._pool.end_if_idle()
            finally:
                state.device_lock.release()
