"""A run from start to end: workers start while the matrix is checked, and stop while its results are written."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm import routing
from farm.client.client import Client
from farm.client.devices import Gpus, choose_devices, spell_gpus
from farm.client.polling import WORKER_TIMEOUT_S
from farm.client.run import Run, result_path
from farm.errors import BadInput, Unavailable, raising_farm_errors, require
from farm.host.gpus import visible_gpus
from farm.ledger import submission
from farm.ledger.roster import count_stops, live_workers
from farm.matrix.meanwhile import Meanwhile
from farm.matrix.overrides import overrides_from
from farm.matrix.plan import Plan
from farm.matrix.planning import plan_run
from farm.matrix.request import Files, GivenMatrix, Request, ScriptOptions
from farm.server import managed

if TYPE_CHECKING:
    import pyarrow

Planner = Callable[[Meanwhile], Plan]

_NEEDED_LATER = ("farm.ledger.tasks", "kombu.transport.redis", "farm.results.parquet", "farm.render.progress")


@raising_farm_errors()
def run(
    matrix: GivenMatrix,
    *,
    set: Mapping[str, Any] | None = None,
    files: Files | None = None,
    against: str | None = None,
    reuse: str | os.PathLike[str] | None = None,
    start_from: str | os.PathLike[str] | None = None,
    args: Sequence[str] = (),
    timed_by: Sequence[str] = (),
    timeout: float | None = None,
    priority: str = routing.NORMAL,
    gpus: Gpus = None,
    cpus: int | None = None,
    output: str | os.PathLike[str] | None = None,
    url: str | None = None,
    worker_timeout: float = WORKER_TIMEOUT_S,
    progress: bool = False,
) -> "pyarrow.Table":
    """Runs a matrix as `farm run` does, and returns a row for each case. A case that fails is a row, not an error.

    It uses the workers that are running, and stops what it started. `output` names a result file to write too, even
    if the run is interrupted. `progress` prints a bar and notices on standard error.
    """
    script = ScriptOptions(args, timed_by, timeout)
    request = Request(matrix, overrides_from(set), files or {}, against, spell_gpus(gpus), script)
    request = request.reusing(reuse).starting_from(start_from)
    require("worker_timeout", worker_timeout, int | float, "a number of seconds")
    routing.require_priority(priority)
    if output is not None:
        result_path(output)
    with Client(url, notify=(lambda message: print(message, file=sys.stderr)) if progress else None) as client:
        ended = run_to_end(client, planner_for(client, request), request.gpus, cpus, worker_timeout, progress, priority)
        if output is not None:
            ended.run.save(ended.file_for(Path(output)), wait=False, force=True)
        if ended.interruption:
            raise ended.interruption
        return ended.run.table(wait=False)


def planner_for(client: Client, request: Request) -> Planner:
    return functools.partial(plan_run, request, client.notify)


def _import_ahead() -> None:
    for name in _NEEDED_LATER:
        importlib.import_module(name)


@dataclass(frozen=True)
class Ended:
    run: Run
    interruption: KeyboardInterrupt | Unavailable | None  # the first has cancelled the run

    def file_for(self, output: Path) -> Path:
        """An unfinished run is written beside another run's finished file, and not over it."""
        try:
            self.run.require_nothing_lost(output)
        except BadInput:
            return output.with_stem(f"{output.stem}-{self.run.id}")
        return output


def run_to_end(
    client: Client,
    planner: Planner,
    gpus: str | None,
    cpus: int | None,
    worker_timeout: float,
    progress: bool,
    priority: str,
) -> Ended:
    workers = NeededWorkers(client, gpus, cpus)
    plan = planner(Meanwhile(workers.start_early, client.head_start, _import_ahead))
    workers.start_for(plan)
    with ThreadPoolExecutor(1) as meanwhile:  # a thread, since Ctrl-C in the midst of an import spoils that package
        meanwhile.submit(importlib.import_module("farm.results.parquet").get_ready)
        queued = client.store(plan, priority)
        try:
            submission.start(client.server.ledger)  # here, so that Ctrl-C finds no run going that it would not cancel
            queued.wait(worker_timeout=worker_timeout, progress=progress, when_stuck=workers.take_over)
        except KeyboardInterrupt as interruption:
            queued.cancel()
            return Ended(queued, interruption)
        except Unavailable as problem:
            return Ended(queued, problem)
    client.local_workers.begin_to_stop()
    return Ended(queued, None)


class NeededWorkers:
    def __init__(self, client: Client, gpus: str | None, cpus: int | None) -> None:
        self._client, self._gpus, self._cpus = client, gpus, cpus
        self._is_default, self._wants_cpu = gpus is None and cpus is None, False
        self._early_problem: Unavailable | None = None
        self._stops: int | None = None  # as counted at the first start
        if not self._is_default:
            choose_devices(gpus, cpus, client.notify)

    def start_early(self) -> None:
        """Workers take as long to start as the matrix does to be checked. A mistake in it is still reported first."""
        try:
            self._start_missing()
        except Unavailable as problem:
            self._early_problem = problem

    def start_for(self, plan: Plan) -> None:
        if self._early_problem:
            raise self._early_problem
        own, server = self._client.local_workers, self._client.server
        self._wants_cpu = self._is_default and any(one.gpu_model == "cpu" for one in plan.suites)
        has_cpu = any(slot.gpu is None for slot in own.slots)
        if self._wants_cpu and not has_cpu and all(one.device != "cpu" for one in live_workers(server.ledger)):
            own.start([], 1)
        if server.url is None and not managed.is_kept():
            plan.workers = len(own.slots)
        own.wait_until_ready()

    def take_over(self) -> bool:
        """From workers that have left, as another `farm run`'s do."""
        if not self._start_missing():
            return False
        self._client.local_workers.wait_until_ready()
        return True

    def _start_missing(self) -> bool:
        """Starts the workers asked for that the farm lacks. With none asked for, any live GPU worker will do."""
        stops = count_stops(self._client.server.ledger)
        self._stops = stops if self._stops is None else self._stops
        if self._client.local_workers.slots or stops != self._stops:  # whoever stopped workers wants their cards free
            return False
        live = live_workers(self._client.server.ledger)
        devices = {worker.device for worker in live}
        is_served = self._is_default and (bool(devices - {"cpu"}) or bool(live and not visible_gpus()))
        gpus, cpus = ([], 0) if is_served else choose_devices(self._gpus, self._cpus, self._client.notify)
        if self._wants_cpu and "cpu" not in devices:
            cpus = 1
        return bool(self._client.local_workers.start([gpu for gpu in gpus if gpu.uuid not in devices], cpus))
