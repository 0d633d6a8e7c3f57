import importlib
import os
import re
import signal
import stat
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from farm.cli import options
from farm.cli.compare import compare_variants, limit_options
from farm.cli.options import notify
from farm.cli.submit import print_plan, queue_plan
from farm.cli.workers import choose_devices
from farm.errors import BadInput, ExitCode, Unavailable

if TYPE_CHECKING:
    from farm.cli.crew import Crew

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NEEDED_LATER = (
    "farm.ledger.tasks",
    "celery.app.amqp",
    "kombu.transport.redis",
    "farm.cli.waiting",
    "farm.results.parquet",
)


@click.command()
@click.argument("matrix")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The Parquet file. Default: NAME-RUN.parquet.")
@options.gpus
@options.cpus
@options.dry_run
@click.option("--wait", is_flag=True, expose_value=False, hidden=True)
@options.settings
@options.against
@limit_options
@options.worker_timeout
@options.url
def run(
    matrix: str,
    output: Path | None,
    gpus: str | None,
    cpus: int | None,
    dry_run: bool,
    settings: tuple[str, ...],
    against: str | None,
    threshold: float,
    drift: float | None,
    drift_us: float | None,
    accept_removed: bool,
    worker_timeout: float,
    url: str | None,
) -> None:
    """Run a matrix in one go: server, workers, Parquet file and table.

    MATRIX is a TOML file, a built-in matrix's name, `all` for every one of those, or a script that uses perf_report.
    Workers that are running already are used too. What this command starts, it stops. With --against, it ends as
    `farm compare` does.
    """
    from farm.matrix.planning import plan_run

    if against is None:
        _refuse_limits()
    if not dry_run:
        options.require_result_file(output or Path("results.parquet"))
    if gpus is not None or cpus is not None:
        choose_devices(gpus, cpus)
    if dry_run:
        return print_plan(plan_run(matrix, settings, notify, against=against, gpus=gpus))

    from farm.cli.crew import Crew

    for number in _STOP_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, _interrupt_once)
    with ExitStack() as stack:
        crew = Crew(stack, url, gpus, cpus)
        plan = plan_run(matrix, settings, notify, meanwhile=lambda: _get_ready(crew), against=against, gpus=gpus)
        ledger = crew.start_for(plan)

        from farm.cli.waiting import conclude, wait_for
        from farm.ledger.runs import cancel
        from farm.ledger.submission import start
        from farm.results import parquet

        crew.wait_until_ready()
        queued = queue_plan(ledger, plan)
        name = re.sub(r"[^\w.-]+", "_", plan.name)[:100]
        file = output or Path(f"{name}-{queued.id}.parquet")
        try:
            start(ledger)  # here, so that Ctrl-C finds no run going that it would not cancel
            parquet.get_ready()
            wait_for(ledger, queued, worker_timeout, when_stuck=crew.start_missing)
        except KeyboardInterrupt:
            cancel(ledger, queued)
            conclude(ledger, queued, file)
            notify(f"Interrupted. `farm retry {queued.id}` queues the rest again.")
            raise SystemExit(ExitCode.INTERRUPTED) from None
        except Unavailable:
            conclude(ledger, queued, file)
            raise
        crew.dismiss()
        code = conclude(ledger, queued, file)
        if against is not None:
            click.echo()
            code = compare_variants(file, threshold, drift, drift_us, accept_removed)
        raise SystemExit(code)


def _refuse_limits() -> None:
    for name in ("threshold", "drift", "drift_us", "accept_removed"):
        if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
            flag = "--" + name.replace("_", "-")
            raise BadInput(f"{flag} counts only with --against. For a matrix's variants, give it to `farm compare`.")


def _get_ready(crew: "Crew") -> None:
    crew.start_early()
    for needed_later in _NEEDED_LATER:
        importlib.import_module(needed_later)


def _interrupt_once(received: int, _: object) -> None:
    """Further signals would cut short the writing and the tidying up."""
    if received == signal.SIGHUP:  # so would printing to a terminal that is gone
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for stream in (sys.stdout, sys.stderr):
            if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                os.dup2(nowhere, stream.fileno())
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
