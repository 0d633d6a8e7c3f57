import datetime
import json

import click

from farm.cli import options
from farm.cli.options import notify
from farm.text.words import spell_counts

_run_argument = click.argument("run_id", metavar="[RUN]", required=False)


@click.command()
@_run_argument
@options.as_json
@options.url
def status(run_id: str | None, as_json: bool, url: str | None) -> None:
    """Show the runs, or one: counts by status and the time left."""
    from farm.client.leaders import spell_leader
    from farm.render.screen import Screen
    from farm.render.table import Table

    with options.open_client(url) as client:
        reports = [run.status() for run in ([client.get_run(run_id)] if run_id else client.runs())]
    if as_json:
        return click.echo(json.dumps(reports[0] if run_id else reports, indent=2))
    if not reports:
        return notify("There are no runs. Start one with `farm submit MATRIX`.")
    rows = []
    for report in reports:
        left = "" if report["seconds_left"] is None else datetime.timedelta(seconds=round(report["seconds_left"]))
        rows.append(
            [report["id"], report["name"], report["user"], report["state"], spell_counts(report["counts"]), left]
        )
    screen = Screen.standard_output()
    screen.print(Table.of_rows(("run", "name", "user", "state", "cases", "left"), rows).lines(screen))
    for report in reports:
        for reason in report["obstacles"]:
            click.echo(f"{report['id']}: {reason}")
        for leader in report.get("best", []) if run_id or len(reports) == 1 else []:
            click.echo(spell_leader(leader))


@click.command()
@_run_argument
@options.url
def cancel(run_id: str | None, url: str | None) -> None:
    """Stop a run, by default your latest. Its results so far are kept."""
    with options.open_client(url) as client:
        run = client.get_run(run_id)
        notify(f"Cancelled {run.cancel():,} cases of run {run.id}.")


@click.command()
@_run_argument
@options.url
def retry(run_id: str | None, url: str | None) -> None:
    """Queue a run's failed and cancelled cases again, on its frozen sources."""
    with options.open_client(url, keep_server=True) as client:
        run = client.get_run(run_id)
        retried = run.retry()
        notify(f"Queued {retried:,} cases of run {run.id} again.")
        for reason in run.status()["obstacles"] if retried else []:
            notify(reason)


@click.command()
@click.argument("run_ids", metavar="RUN...", nargs=-1, required=True)
@click.option("-f", "--force", is_flag=True, help="Remove a run that is running, too.")
@options.url
def rm(run_ids: tuple[str, ...], force: bool, url: str | None) -> None:
    """Remove runs and their results from the server."""
    with options.open_client(url) as client:
        doomed = [client.get_run(run_id) for run_id in run_ids]
        for run in [] if force else doomed:  # all or none
            run.require_not_running()
        for run in doomed:
            run.remove(force=True)
            notify(f"Removed run {run.id}.")
