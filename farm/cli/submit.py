import itertools
import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from farm.cli import options
from farm.cli.options import notify

if TYPE_CHECKING:
    from farm.ledger.connection import Ledger
    from farm.matrix.plan import Plan
    from farm.records import Run

_CASES_SHOWN = 20


@click.command()
@click.argument("matrix")
@options.dry_run
@click.option("--wait", is_flag=True, help="Wait for the run. The table goes to standard error.")
@options.settings
@options.against
@options.worker_timeout
@options.url
def submit(
    matrix: str,
    dry_run: bool,
    wait: bool,
    settings: tuple[str, ...],
    against: str | None,
    worker_timeout: float,
    url: str | None,
) -> None:
    """Check a matrix, queue its cases and print the run's id.

    MATRIX is a TOML file, a built-in matrix's name, `all` for every one of those, or a script that uses perf_report.
    """
    from farm.matrix.planning import plan_run

    plan = plan_run(matrix, settings, notify, against=against)
    if dry_run:
        return print_plan(plan)

    from farm.cli.waiting import conclude, obstacles, wait_for
    from farm.ledger.submission import start, wait_until_on_disk
    from farm.server.access import open_ledger

    with open_ledger(url, notify, keep_server=True) as ledger:
        run = queue_plan(ledger, plan)
        start(ledger)
        wait_until_on_disk(ledger)
        click.echo(run.id)
        if wait:
            wait_for(ledger, run, worker_timeout)
            with redirect_stdout(sys.stderr):
                raise SystemExit(conclude(ledger, run, None))
        for reason in obstacles(ledger, run)[0]:
            notify(reason)


def queue_plan(ledger: "Ledger", plan: "Plan") -> "Run":
    """`submission.start` then sends it to the workers."""
    from farm.ledger import submission

    if submission.evicts_keys(ledger):
        notify("This Redis drops keys when it is full, which would lose results. Set maxmemory-policy noeviction.")
    run = submission.write(ledger, plan)
    notify(f"Queued {run.cases:,} cases as run {run.id}.")
    return run


def print_plan(plan: "Plan") -> None:
    click.echo(f"{plan.cases} case{'' if plan.cases == 1 else 's'}")  # with no commas, for scripts
    cases = ((group, case) for group in plan.groups() for case in group.cases)
    for group, case in itertools.islice(cases, _CASES_SHOWN):
        suite, point = plan.suites[group.suite], json.loads(group.params)
        params = [f"{name}={point[name]}" for name in plan.param_types if name in point]
        model = [f"on {suite.gpu_model}"] if suite.gpu_model else []
        params += [f"{name}={value}" for name, value in json.loads(case.config).items()]
        variant = [f"[{case.variant}]"] if case.variant else []
        click.echo("  " + " ".join([suite.benchmark, case.provider, case.mode, *params, *variant, *model]))
    if plan.cases > _CASES_SHOWN:
        click.echo(f"  ... and {plan.cases - _CASES_SHOWN} more")
