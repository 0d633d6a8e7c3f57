import os
import re
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from farm.cli import options
from farm.cli.options import notify
from farm.cli.submit import print_plan, queue_plan
from farm.cli.workers import choose_devices
from farm.errors import ExitCode, Unavailable

if TYPE_CHECKING:
    from farm.launcher import Seat, Supervisor
    from farm.ledger.connection import Ledger
    from farm.matrix.plan import Plan

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command()
@click.argument("matrix")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The Parquet file. Default: NAME-RUN.parquet.")
@options.gpus
@options.cpus
@options.dry_run
@click.option("--wait", is_flag=True, expose_value=False, hidden=True)
@options.settings
@options.worker_timeout
@options.url
def run(
    matrix: str,
    output: Path | None,
    gpus: str | None,
    cpus: int | None,
    dry_run: bool,
    settings: tuple[str, ...],
    worker_timeout: float,
    url: str | None,
) -> None:
    """Run a matrix in one go: server, workers, Parquet file and table.

    MATRIX is a TOML file, or the name of a built-in matrix. Workers that are running already are used too.
    What this command starts, it stops.
    """
    from farm.matrix.planning import plan_run

    if not dry_run:
        options.require_writable(output or Path("results.parquet"))
    if gpus is not None or cpus is not None:
        choose_devices(gpus, cpus)
    plan = plan_run(matrix, settings, notify)
    if dry_run:
        return print_plan(plan)

    from farm.cli.waiting import conclude, wait_for
    from farm.ledger.runs import cancel
    from farm.server.access import open_ledger

    for number in _STOP_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, _interrupt_once)
    with open_ledger(url, notify) as ledger, ExitStack() as stack:
        crew = _Crew(ledger, plan, url is None, gpus, cpus)
        stack.callback(crew.stop)
        crew.start_missing()
        crew.wait_until_ready()
        queued = queue_plan(ledger, plan)
        name = re.sub(r"[^\w.-]+", "_", plan.name)[:100]
        file = output or Path(f"{name}-{queued.id}.parquet")
        try:
            wait_for(ledger, queued, worker_timeout, when_stuck=crew.start_missing)
        except KeyboardInterrupt:
            cancel(ledger, queued)
            conclude(ledger, queued, file)
            notify(f"Interrupted. `farm retry {queued.id}` queues the rest again.")
            raise SystemExit(ExitCode.INTERRUPTED) from None
        except Unavailable:
            conclude(ledger, queued, file)
            raise
        raise SystemExit(conclude(ledger, queued, file))


def _interrupt_once(*_: object) -> None:
    """Further signals would cut short the writing and the tidying up."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


class _Crew:
    """The workers that `farm run` starts for itself."""

    def __init__(self, ledger: "Ledger", plan: "Plan", managed: bool, gpus: str | None, cpus: int | None) -> None:
        self._ledger, self._managed, self._gpus, self._cpus = ledger, managed, gpus, cpus
        self._wants_cpu = any(suite.gpu_model == "cpu" for suite in plan.suites)
        self._supervisor: Supervisor | None = None
        self._seats: list[Seat] = []

    def start_missing(self) -> bool:
        """Starts the workers asked for that the farm lacks. With none asked for, any live GPU worker will do."""
        from farm import launcher
        from farm.gpus import visible_gpus
        from farm.ledger.roster import live_workers

        if self._supervisor is not None:
            return False
        live = live_workers(self._ledger)
        devices = {worker.device for worker in live}
        by_default = self._gpus is None and self._cpus is None
        is_served = bool(devices - {"cpu"}) or bool(live and not visible_gpus())
        gpus, cpus = ([], 0) if by_default and is_served else choose_devices(self._gpus, self._cpus)
        if by_default and self._wants_cpu and "cpu" not in devices:
            cpus = 1
        self._seats = launcher.claim_seats([gpu for gpu in gpus if gpu.uuid not in devices], cpus)
        if self._seats:
            orders = launcher.Orders(self._seats, self._managed, parent=os.getpid())
            self._supervisor = launcher.start_supervisor(self._ledger, orders)
        return bool(self._seats)

    def wait_until_ready(self) -> None:
        from farm import launcher

        if self._supervisor is not None:
            launcher.wait_until_ready(self._ledger, self._supervisor, self._seats, notify)

    def stop(self) -> None:
        from farm import launcher

        if self._supervisor is not None:
            launcher.stop_supervisors([self._supervisor])
