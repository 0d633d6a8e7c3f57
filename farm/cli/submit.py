import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from farm.cli import options
from farm.cli.closing import conclude
from farm.cli.options import notify
from farm.cli.script_output import print_script_output

if TYPE_CHECKING:
    from farm.matrix.request import Request


@click.command(cls=options.TakesScriptArguments)
@click.argument("matrix")
@options.dry_run
@click.option("--wait", is_flag=True, help="Wait for the run. The table goes to standard error.")
@options.reuse
@options.start_from
@options.settings
@options.against
@options.timed_by
@options.timeout
@options.priority
@options.worker_timeout
@options.url
def submit(
    matrix: str,
    dry_run: bool,
    wait: bool,
    reuse: str | None,
    start_from: str | None,
    settings: tuple[str, ...],
    against: str | None,
    timed_by: tuple[str, ...],
    timeout: float | None,
    priority: str,
    worker_timeout: float,
    url: str | None,
) -> None:
    """Check a matrix, queue its cases and print the run's id.

    MATRIX is a TOML file, a built-in matrix's name, `all` for every one of those, a script, or a folder of scripts.
    """
    request = options.request(matrix, settings, against, timed_by, timeout).reusing(reuse).starting_from(start_from)
    if dry_run:
        return print_plan(request)
    with options.open_client(url, keep_server=True) as client:
        run = client.submit_request(request, priority)
        client.server.wait_until_on_disk()
        click.echo(run.id)
        if wait:
            run.wait(worker_timeout=worker_timeout, progress=True)
            with redirect_stdout(sys.stderr):
                print_script_output(run)(None)
                raise SystemExit(conclude(run, None))
        for reason in run.status()["obstacles"]:
            notify(reason)


def print_plan(request: "Request") -> None:
    from farm.matrix.planning import plan_run
    from farm.render.plan import plan_lines

    plan = plan_run(request, notify)
    if plan.start_from:
        from farm.client.search_starts import start_from

        start_from(plan, plan.start_from, notify)
    click.echo("\n".join(plan_lines(plan)))
