import datetime
import json
from typing import TYPE_CHECKING, Any

import click

from farm.cli import options
from farm.cli.options import notify
from farm.errors import BadInput

if TYPE_CHECKING:
    from farm.ledger.connection import Ledger
    from farm.records import Run

_run_argument = click.argument("run_id", metavar="[RUN]", required=False)


@click.command()
@_run_argument
@options.as_json
@options.url
def status(run_id: str | None, as_json: bool, url: str | None) -> None:
    """Show the runs, or one: counts by status and the time left."""
    from farm.cli.tables import print_table
    from farm.ledger import runs
    from farm.server import managed
    from farm.server.access import open_ledger
    from farm.tables.words import spell_counts

    reports = []
    if url or run_id or managed.has_data():
        with open_ledger(url, notify) as ledger:
            for one in [run_id] if run_id else runs.run_ids(ledger):
                try:
                    reports.append(_report(ledger, runs.read_run(ledger, one)))
                except BadInput as error:
                    if run_id:
                        raise
                    notify(str(error))
    if as_json:
        return click.echo(json.dumps(reports[0] if run_id else reports, indent=2))
    if not reports:
        return notify("There are no runs. Start one with `farm submit MATRIX`.")
    rows = []
    for report in reports:
        left = "" if report["seconds_left"] is None else datetime.timedelta(seconds=round(report["seconds_left"]))
        rows.append([*(report[key] for key in ("id", "name", "user", "state")), spell_counts(report["counts"]), left])
    print_table(("run", "name", "user", "state", "cases", "left"), rows)
    for report in reports:
        for reason in report["obstacles"]:
            click.echo(f"{report['id']}: {reason}")


def _report(ledger: "Ledger", run: "Run") -> dict[str, Any]:
    from farm.cli.waiting import obstacles
    from farm.ledger.runs import read_progress

    progress = read_progress(ledger, run)
    reasons, stuck = obstacles(ledger, run) if progress.pending else ([], False)
    return {
        "id": run.id,
        "name": run.name,
        "user": run.user,
        "submitted_at": datetime.datetime.fromtimestamp(run.submitted_at, datetime.UTC).isoformat(timespec="seconds"),
        "state": progress.state,
        "cases": run.cases,
        "counts": progress.counts,
        "seconds_left": None if stuck else progress.seconds_left,
        "obstacles": reasons,
    }


@click.command()
@_run_argument
@options.url
def cancel(run_id: str | None, url: str | None) -> None:
    """Stop a run, by default your latest. Its results so far are kept."""
    from farm.ledger import runs
    from farm.ledger.submission import current_user
    from farm.server.access import open_ledger

    with open_ledger(url, notify) as ledger:
        run = runs.find_run(ledger, run_id, current_user())
        runs.cancel(ledger, run)
        notify(f"Cancelled {runs.read_progress(ledger, run).counts.get('cancelled', 0):,} cases of run {run.id}.")


@click.command()
@_run_argument
@options.url
def retry(run_id: str | None, url: str | None) -> None:
    """Queue a run's failed and cancelled cases again, on its frozen sources."""
    from farm.cli.waiting import obstacles
    from farm.ledger import runs
    from farm.ledger.submission import current_user
    from farm.server.access import open_ledger

    with open_ledger(url, notify, keep_server=True) as ledger:
        run = runs.find_run(ledger, run_id, current_user())
        retried = runs.retry(ledger, run)
        notify(f"Queued {retried:,} cases of run {run.id} again.")
        for reason in obstacles(ledger, run)[0] if retried else []:
            notify(reason)


@click.command()
@click.argument("run_ids", metavar="RUN...", nargs=-1, required=True)
@click.option("-f", "--force", is_flag=True, help="Remove a run that is running, too.")
@options.url
def rm(run_ids: tuple[str, ...], force: bool, url: str | None) -> None:
    """Remove runs and their results from the server."""
    from farm.ledger import runs
    from farm.server.access import open_ledger

    with open_ledger(url, notify) as ledger:
        doomed = [runs.read_run(ledger, run_id) for run_id in run_ids]
        for run in doomed:
            if not force and runs.read_progress(ledger, run).state == "running":
                raise BadInput(f"run {run.id} is running; `farm cancel` it first, or add --force")
        for run in doomed:
            runs.remove(ledger, run)
            notify(f"Removed run {run.id}.")
