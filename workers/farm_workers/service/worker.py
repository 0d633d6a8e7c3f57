"""One device's worker: Celery takes tasks on the main thread, and runs them on another. It never touches CUDA."""

import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import msgspec

from farm import routing
from farm.errors import Unavailable
from farm.launcher import DRAIN_SIGNAL, SupervisorConfig
from farm.ledger import leases, requests, roster
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm_workers.processes.lifetime import end_with_parent
from farm_workers.processes.pool import Pool
from farm_workers.service.heartbeat import Heartbeat
from farm_workers.service.logs import start_logging
from farm_workers.service.state import Stopping, WorkerState

_HAND_BACK_S = 5

log = logging.getLogger(__name__)


def main() -> None:
    index, pulse, supervisor = map(int, sys.argv[1:])
    end_with_parent(supervisor, signal.SIGTERM)
    config = msgspec.json.decode(os.environ["FARM_ORDERS"], type=SupervisorConfig)
    slot = config.slots[index]
    start_logging(slot.name, to_file=True, to_stderr=config.foreground)
    state = WorkerState(slot)
    pool = Pool(slot.gpu, state.interrupt)
    with suppress(OSError):  # the health check will say why
        pool.start_server()
    # Only now, so that Celery, redis and torch load side by side.
    from farm.ledger.tasks import RUN_BATCH
    from farm_workers.service.batches import BatchRunner
    from farm_workers.service.celery_app import make_app, make_controller

    ledger = Ledger(Address(os.environ["FARM_URL"]))
    routes = routing.routes_of(slot.gpu.name if slot.gpu else None)
    runner = BatchRunner(ledger, state, pool, routes)
    app = make_app(ledger.address)

    @app.task(name=RUN_BATCH)
    def run_batch(ref: str) -> None:
        runner.run_batch(ref)
        if state.draining.is_set():
            state.stopping.set()
        if state.stopping.is_set():
            threading.Event().wait()  # else Celery would take another task, only to drop it

    signal.signal(signal.SIGTERM, lambda *_: state.stopping.set())
    signal.signal(DRAIN_SIGNAL, lambda *_: state.draining.set())
    has_channels = False
    with suppress(Stopping):
        state.persistently(lambda: leases.abandon(ledger, slot.id))
        if not (has_channels := state.persistently(lambda: requests.has_channels(ledger))):
            log.warning("this Redis user may use no channels, so monitors and other hosts cannot reach this worker")
    heartbeat = _vital_thread(Heartbeat(ledger, state, pool, pulse).beat)
    _vital_thread(lambda: _exit_when_told(ledger, state, pool, heartbeat))
    controller = make_controller(app, slot.name, routes, is_monitored=has_channels)
    try:
        runner.get_ready()
    except Stopping:
        threading.Event().wait()
    with suppress(Unavailable):
        roster.announce(ledger, state.record())
    log.info("ready on %s, serving %s", f"{slot.gpu.name} {slot.gpu.uuid}" if slot.gpu else "the CPU", ledger.address)
    controller.start()
    log.error("Celery has stopped")
    state.stopping.set()
    threading.Event().wait()


def _exit_when_told(ledger: Ledger, state: WorkerState, pool: Pool, heartbeat: threading.Thread) -> NoReturn:
    state.stopping.wait()
    if state.device_lock.acquire(timeout=_HAND_BACK_S):  # the task has handed its batch back
        pool.end_all()
    heartbeat.join(1)
    with suppress(Unavailable):
        roster.leave(ledger, state.slot.id)
    log.info("stopped")
    os._exit(0)


def _vital_thread(target: Callable[[], None]) -> threading.Thread:
    """A worker without this thread would hang on to its device, so it exits and is restarted."""

    def run() -> None:
        try:
            target()
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    main()
