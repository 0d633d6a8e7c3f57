"""What a worker's threads share: its state, its lease, and the reasons to stop working on it."""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from farm.errors import Unavailable
from farm.host.home import host_name
from farm.launcher import Slot
from farm.ledger.connection import Unreachable
from farm.ledger.leases import Lease, LeaseLost, run_of
from farm.records import Worker
from farm_workers.service.latch import Latch

Value = TypeVar("Value")

WORKING, IDLE = b"w", b"i"  # what a worker writes to its supervisor at each heartbeat

log = logging.getLogger(__name__)


class Stopping(Exception):
    """The worker has been told to exit."""


class WorkerState:
    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.activity = "starting"
        self.note: str | None = None
        self.lease: Lease | None = None
        self.lost_lease: Lease | None = None
        self.has_worked = False  # since the supervisor was last told
        self.stopping = Latch()
        self.draining = Latch()  # it is to stop once the group in hand is done
        self.device_lock = threading.Lock()

    def record(self) -> Worker:
        run = run_of(lease.ref) if (lease := self.lease) else None
        note = self.note or ("draining" if self.draining.is_set() else None)
        return worker_record(self.slot, os.getpid(), self.activity, note, run)

    def interrupt(self) -> None:
        if self.stopping.is_set():
            raise Stopping
        if self.lease is not None and self.lease is self.lost_lease:
            raise LeaseLost

    def persistently(self, call: Callable[[], Value]) -> Value:
        """Repeats a ledger call until the server takes it, so that no result is dropped."""
        activity = self.activity
        try:
            while True:
                try:
                    return call()
                except Unavailable as error:
                    if not isinstance(error, Unreachable) and self.note != str(error):
                        log.warning("waiting, because %s", error)
                        self.activity, self.note = "blocked", str(error)
                self.interrupt()
                time.sleep(0.2)
        finally:
            if self.activity == "blocked":
                self.activity, self.note = activity, None


def worker_record(slot: Slot, pid: int, state: str, note: str | None = None, run: str | None = None) -> Worker:
    device, gpu_name = (slot.gpu.uuid, slot.gpu.name) if slot.gpu else ("cpu", None)
    return Worker(slot.id, slot.name, host_name(), pid, device, gpu_name, state, note, run)
