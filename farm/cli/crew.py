"""The server and the workers that `farm run` starts for itself."""

import functools
import os
import threading
from contextlib import ExitStack

from farm import launcher
from farm.cli.options import notify
from farm.cli.workers import choose_devices
from farm.errors import Unavailable
from farm.gpus import Gpu, visible_gpus
from farm.launcher import Seat, Supervisor
from farm.ledger.connection import Ledger
from farm.ledger.roster import live_workers
from farm.matrix.plan import Plan
from farm.server import managed
from farm.server.access import open_ledger


class Crew:
    """They stop when the stack unwinds."""

    def __init__(self, stack: ExitStack, url: str | None, gpus: str | None, cpus: int | None) -> None:
        self._stack, self._url, self._gpus, self._cpus = stack, url, gpus, cpus
        self._wants_cpu = False
        self._early_problem: Unavailable | None = None
        self._started: list[tuple[Supervisor, list[Seat]]] = []

    @functools.cached_property
    def _ledger(self) -> Ledger:
        ledger = self._stack.enter_context(open_ledger(self._url, notify))
        self._stack.callback(self._stop)
        return ledger

    def start_early(self) -> None:
        """Workers take as long to start as the matrix does to be checked. A mistake in it is still reported first."""
        try:
            self.start_missing()
        except Unavailable as problem:
            self._early_problem = problem

    def start_for(self, plan: Plan) -> Ledger:
        if self._early_problem:
            raise self._early_problem
        self._wants_cpu = (
            self._gpus is None and self._cpus is None and any(one.gpu_model == "cpu" for one in plan.suites)
        )
        has_cpu = any(seat.gpu is None for _, seats in self._started for seat in seats)
        if self._wants_cpu and not has_cpu and all(one.device != "cpu" for one in live_workers(self._ledger)):
            self._start([], 1)
        if self._url is None and not managed.is_kept():
            plan.workers = sum(len(seats) for _, seats in self._started)
        return self._ledger

    def start_missing(self) -> bool:
        """Starts the workers asked for that the farm lacks. With none asked for, any live GPU worker will do."""
        if self._started:
            return False
        live = live_workers(self._ledger)
        devices = {worker.device for worker in live}
        by_default = self._gpus is None and self._cpus is None
        is_served = bool(devices - {"cpu"}) or bool(live and not visible_gpus())
        gpus, cpus = ([], 0) if by_default and is_served else choose_devices(self._gpus, self._cpus)
        if self._wants_cpu and "cpu" not in devices:
            cpus = 1
        self._start([gpu for gpu in gpus if gpu.uuid not in devices], cpus)
        return bool(self._started)

    def wait_until_ready(self) -> None:
        for supervisor, seats in self._started:
            launcher.wait_until_ready(self._ledger, supervisor, seats, notify)

    def dismiss(self) -> None:
        """Begins to stop the workers, whose processes take a while to let go of their cards."""
        stopping = threading.Thread(target=self._stop)
        stopping.start()
        self._stack.callback(stopping.join)

    def _start(self, gpus: list[Gpu], cpus: int) -> None:
        if seats := launcher.claim_seats(gpus, cpus):
            orders = launcher.Orders(seats, self._url is None, parent=os.getpid())
            self._started.append((launcher.start_supervisor(self._ledger, orders), seats))

    def _stop(self) -> None:
        launcher.stop_supervisors([supervisor for supervisor, _ in self._started])
