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

from farm.errors import Unavailable
from farm.launcher import Orders
from farm.ledger import keys, leases, roster, routing
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm_workers.batches import BatchRunner
from farm_workers.keeper import Keeper
from farm_workers.lifetime import end_with_parent
from farm_workers.logs import start_logging
from farm_workers.pool import Pool
from farm_workers.shift import Shift, Stopping

_HAND_BACK_S = 5

log = logging.getLogger(__name__)


def main() -> None:
    index, pulse, supervisor = map(int, sys.argv[1:])
    end_with_parent(supervisor, signal.SIGTERM)
    orders = msgspec.json.decode(os.environ["FARM_ORDERS"], type=Orders)
    seat = orders.seats[index]
    start_logging(seat.name, to_file=True, to_stderr=orders.foreground)
    shift = Shift(seat)
    pool = Pool(seat.gpu, shift.interrupt)
    with suppress(OSError):  # the health check will say why
        pool.start_server()
    from farm.ledger.tasks import RUN_BATCH, make_app  # only now, so that Celery and torch load side by side

    ledger = Ledger(Address(os.environ["FARM_URL"]))
    queues = keys.queues(routing.routes_of(seat.gpu.name if seat.gpu else None))
    runner = BatchRunner(ledger, shift, pool, queues)
    app = make_app(ledger.address)

    @app.task(name=RUN_BATCH)
    def run_batch(ref: str) -> None:
        runner.run_batch(ref)
        if shift.stopping.is_set():
            threading.Event().wait()  # else Celery would take another task, only to drop it

    signal.signal(signal.SIGTERM, lambda *_: shift.stopping.set())
    with suppress(Stopping):
        shift.persistently(lambda: leases.abandon(ledger, seat.id))
    keeper = _vital_thread(Keeper(ledger, shift, pool, pulse).keep)
    _vital_thread(lambda: _exit_when_told(ledger, shift, pool, keeper))
    options = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}
    controller = app.WorkController(hostname=seat.name, pool_cls="threads", concurrency=1, queues=queues, **options)
    try:
        runner.get_ready()
    except Stopping:
        threading.Event().wait()
    with suppress(Unavailable):
        roster.announce(ledger, shift.record())
    log.info("ready on %s, serving %s", f"{seat.gpu.name} {seat.gpu.uuid}" if seat.gpu else "the CPU", ledger.address)
    controller.start()
    log.error("Celery has stopped")
    shift.stopping.set()
    threading.Event().wait()


def _exit_when_told(ledger: Ledger, shift: Shift, pool: Pool, keeper: threading.Thread) -> NoReturn:
    shift.stopping.wait()
    if shift.device_lock.acquire(timeout=_HAND_BACK_S):  # the task has handed its batch back
        pool.end_all()
    keeper.join(1)
    with suppress(Unavailable):
        roster.leave(ledger, shift.seat.id)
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
