"""Keeps a worker running on each of its slots: restarts one that dies, and replaces one that freezes.

It also answers other hosts' requests, so that those take nothing from a worker that is timing.
"""

import functools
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
from farm.host import gpus
from farm.host.home import host_name
from farm.host.log_files import read_log
from farm.launcher import DRAIN_SIGNAL, SupervisorConfig, log_path
from farm.ledger import requests, roster
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm.server import managed
from farm.text.escaping import plain
from farm_workers.service.latch import Latch
from farm_workers.service.logs import start_logging
from farm_workers.service.state import WORKING, worker_record

_TICK_S = 0.2
_FROZEN_S = 30
_STARTING_S = 120
_IMPORTING_S = 30  # before a worker's first pulse, which do not count as idle
_STOP_S = 10
_LONGEST_PAUSE_S = 30
_LOG_PIECE_BYTES = 2**19  # Redis drops a subscriber that has too much to read

log = logging.getLogger(__name__)


class _WorkerProcess:
    """One slot, and the worker process that fills it. Time is counted in ticks, so a suspended host is not judged."""

    def __init__(self, config: SupervisorConfig, index: int) -> None:
        self.slot = config.slots[index]
        self.idle_s = 0.0
        self.process: subprocess.Popen[bytes] | None = None
        self.is_retired = False
        self._end_with: signal.Signals | None = None
        self._signalled: signal.Signals | None = None
        self._index = index
        self._cpu_slots = sum(slot.gpu is None for slot in config.slots)
        self._pulses, self._their_pulse = os.pipe()
        os.set_blocking(self._pulses, False)
        os.set_blocking(self._their_pulse, False)
        self._patience_s = self._pause_s = 0.0
        self._false_starts = 0

    @property
    def has_ended(self) -> bool:
        """For good, as it was told to."""
        return self._end_with is not None and self.process is None

    def end(self, drain: bool) -> bool:
        """From any thread. Returns whether that is news."""
        before = self._end_with
        self._end_with = DRAIN_SIGNAL if drain and before != signal.SIGTERM else signal.SIGTERM
        return self._end_with != before

    def tend(self) -> None:
        if self.process is None:
            self._pause_s -= _TICK_S
            if self._pause_s <= 0 and not self._end_with:
                self._start()
            return
        if (end_with := self._end_with) and end_with != self._signalled:
            self._signalled = end_with
            self.process.send_signal(end_with)
            self.process.send_signal(signal.SIGCONT)
        self._patience_s -= _TICK_S
        self.idle_s += _TICK_S
        with suppress(BlockingIOError):
            pulses = os.read(self._pulses, 4096)
            self._patience_s, self._false_starts = _FROZEN_S, 0
            self.idle_s = 0.0 if WORKING in pulses else self.idle_s
        if self.process.poll() is not None and self._end_with:
            self.process = None
        elif self.process.returncode is not None:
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
    stopping = Latch()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, lambda *_: stopping.set())
    start_logging("supervisor", to_file=False, to_stderr=True)
    workers = [_WorkerProcess(config, index) for index in range(len(config.slots))]
    signal.signal(DRAIN_SIGNAL, lambda *_: [worker.end(drain=True) for worker in workers])
    for worker in workers:
        worker.tend()
    ledger = Ledger(Address(os.environ["FARM_URL"]))
    by_id = {worker.slot.id: worker for worker in workers}
    serving = (ledger, list(by_id), functools.partial(_answer, by_id))
    threading.Thread(target=requests.serve, args=serving, daemon=True).start()
    try:
        with suppress(Unavailable):  # before any is ready, so that CPU workers leave the GPUs' cases alone
            for slot in config.slots:
                roster.announce(ledger, worker_record(slot, os.getpid(), "starting"))
        _supervise(ledger, config, workers, stopping)
    finally:
        _stop([worker.process for worker in workers if worker.process])
        with suppress(Unavailable):
            for slot in config.slots:
                roster.leave(ledger, slot.id)


def _answer(workers: dict[str, _WorkerProcess], worker_id: str, request: requests.Request) -> object:
    worker = workers[worker_id]
    if isinstance(request, requests.Stop):
        if worker.end(request.drain):
            log.info(
                "%s %s, as %s asks", "draining" if request.drain else "stopping", worker.slot.name, plain(request.by)
            )
        return worker.is_retired
    if isinstance(request, requests.ReadCard):
        return worker.slot.gpu and gpus.read_card(worker.slot.gpu)
    name = f"{host_name()}-supervisor" if request.of_supervisor else worker.slot.name
    return read_log(log_path(name), request.last, request.offset, _LOG_PIECE_BYTES)


def _supervise(ledger: Ledger, config: SupervisorConfig, workers: list[_WorkerProcess], stopping: Latch) -> None:
    revive_at = 0.0
    # A signal at the parent's death would come when its thread ends, and a library's caller may use any.
    while not stopping.is_set() and config.parent in (None, os.getppid()):
        for worker in workers:
            worker.tend()
            if worker.has_ended:
                _retire(ledger, worker)
        if not (workers := [worker for worker in workers if not worker.is_retired]):
            return log.info("every worker has been stopped; exiting")
        if config.idle_exit_s is not None and min(worker.idle_s for worker in workers) > config.idle_exit_s + 1:
            return log.info("no work for %g s; exiting", config.idle_exit_s)
        if config.managed and time.monotonic() > revive_at:
            revive_at = time.monotonic() + _revive_server()
        stopping.wait(_TICK_S)


def _retire(ledger: Ledger, worker: _WorkerProcess) -> None:
    os.close(worker.slot.claim)  # another worker may have the device now
    with suppress(Unavailable):
        roster.leave(ledger, worker.slot.id)
    worker.is_retired = True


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
