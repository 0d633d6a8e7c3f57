"""Keeps a worker running on each of its slots: restarts one that dies, and replaces one that freezes."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import msgspec

from farm.errors import Unavailable
from farm.launcher import SupervisorConfig
from farm.ledger import roster
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm.server import managed
from farm_workers.service.heartbeat import WORKING
from farm_workers.service.logs import start_logging
from farm_workers.service.state import worker_record

_TICK_S = 0.2
_FROZEN_S = 30
_STARTING_S = 120
_IMPORTING_S = 30  # before a worker's first pulse, which do not count as idle
_STOP_S = 10
_LONGEST_PAUSE_S = 30

log = logging.getLogger(__name__)


class _WorkerProcess:
    """One slot, and the worker process that fills it. Time is counted in ticks, so a suspended host is not judged."""

    def __init__(self, config: SupervisorConfig, index: int) -> None:
        self.slot = config.slots[index]
        self.idle_s = 0.0
        self.process: subprocess.Popen[bytes] | None = None
        self._index = index
        self._cpu_slots = sum(slot.gpu is None for slot in config.slots)
        self._pulses, self._their_pulse = os.pipe()
        os.set_blocking(self._pulses, False)
        os.set_blocking(self._their_pulse, False)
        self._patience_s = self._pause_s = 0.0
        self._false_starts = 0

    def tend(self) -> None:
        if self.process is None:
            self._pause_s -= _TICK_S
            if self._pause_s <= 0:
                self._start()
            return
        self._patience_s -= _TICK_S
        self.idle_s += _TICK_S
        with suppress(BlockingIOError):
            pulses = os.read(self._pulses, 4096)
            self._patience_s, self._false_starts = _FROZEN_S, 0
            self.idle_s = 0.0 if WORKING in pulses else self.idle_s
        if self.process.poll() is not None:
            log.warning("%s ended with status %d; starting it again", self.slot.name, self.process.returncode)
            self._pause_s = min(2.0**self._false_starts - 1, _LONGEST_PAUSE_S)
            self._false_starts = min(self._false_starts + 1, 10)
            self.process = None
        elif self._patience_s < 0:
            log.warning("%s is frozen; killing it", self.slot.name)
            self.process.kill()

    def _start(self) -> None:
        environment = dict(os.environ)
        if self.slot.gpu is None:
            environment.setdefault("OMP_NUM_THREADS", str(max(1, len(os.sched_getaffinity(0)) // self._cpu_slots)))
        arguments = map(str, (self._index, self._their_pulse, os.getpid()))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "farm_workers.service.worker", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            pass_fds=[self._their_pulse, self.slot.claim],
            process_group=0,  # Ctrl-C goes to the supervisor alone
        )
        self._patience_s, self.idle_s = _STARTING_S, -_IMPORTING_S


def main() -> None:
    config = msgspec.json.decode(os.environ["FARM_ORDERS"], type=SupervisorConfig)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, lambda *_: stopping.set())
    start_logging("supervisor", to_file=False, to_stderr=True)
    workers = [_WorkerProcess(config, index) for index in range(len(config.slots))]
    for worker in workers:
        worker.tend()
    ledger = Ledger(Address(os.environ["FARM_URL"]))
    try:
        with suppress(Unavailable):  # before any is ready, so that CPU workers leave the GPUs' cases alone
            for slot in config.slots:
                roster.announce(ledger, worker_record(slot, os.getpid(), "starting"))
        _supervise(config, workers, stopping)
    finally:
        _stop([worker.process for worker in workers if worker.process])
        with suppress(Unavailable):
            for slot in config.slots:
                roster.leave(ledger, slot.id)


def _supervise(config: SupervisorConfig, workers: list[_WorkerProcess], stopping: threading.Event) -> None:
    revive_at = 0.0
    # A signal at the parent's death would come when its thread ends, and a library's caller may use any.
    while not stopping.is_set() and config.parent in (None, os.getppid()):
        for worker in workers:
            worker.tend()
        if config.idle_exit_s is not None and min(worker.idle_s for worker in workers) > config.idle_exit_s + 1:
            return log.info("no work for %g s; exiting", config.idle_exit_s)
        if config.managed and time.monotonic() > revive_at:
            revive_at = time.monotonic() + _revive_server()
        stopping.wait(_TICK_S)


def _revive_server() -> float:
    """Returns the seconds until it is worth looking again."""
    try:
        if managed.has_crashed():
            log.warning("the server has died; starting it again")
            managed.ensure_running(log.info)
    except (Unavailable, OSError) as error:
        log.error("%s", error)
        return _LONGEST_PAUSE_S
    return 1.0


def _stop(workers: list[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        worker.terminate()
        worker.send_signal(signal.SIGCONT)
    deadline = time.monotonic() + _STOP_S
    for worker in workers:
        try:
            worker.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()


if __name__ == "__main__":
    main()
