import json

import click

from farm.cli import options
from farm.cli.options import notify
from farm.errors import BadInput
from farm.text.ages import seconds_of
from farm.text.words import counted

_run_argument = click.argument("run_id", metavar="[RUN]", required=False)
_force = click.option("-f", "--force", is_flag=True, help="Even if it is another user's run.")


@click.command()
@_run_argument
@options.as_json
@options.url
def status(run_id: str | None, as_json: bool, url: str | None) -> None:
    """Show the runs, or one: counts by status and the time left."""
    from farm.client.leaders import spell_leader
    from farm.client.status import statuses_at
    from farm.render.runs import status_lines
    from farm.render.screen import Screen

    if run_id:
        with options.open_client(url) as client:
            reports = [client.get_run(run_id).status()]
    else:
        reports = statuses_at(url, notify)
    if as_json:
        import msgspec  # with an indent, json takes a second for 10,000 runs

        return click.echo(msgspec.json.format(json.dumps(reports[0] if run_id else reports)))
    if not reports:
        return notify("There are no runs. Start one with `farm submit MATRIX`.")
    screen = Screen.standard_output()
    screen.print(status_lines(reports, screen))
    for leader in reports[0].get("best", []):
        click.echo(spell_leader(leader))


@click.command()
@_run_argument
@_force
@options.url
def cancel(run_id: str | None, force: bool, url: str | None) -> None:
    """Stop a run, by default your latest. Its results so far are kept."""
    with options.open_client(url) as client:
        run = client.get_run(run_id)
        cases = run.cancel(force=force)
        notify(f"Cancelled {counted(cases, 'case')} of run {run.id}." if cases else f"Run {run.id} had already ended.")


@click.command()
@_run_argument
@_force
@options.url
def retry(run_id: str | None, force: bool, url: str | None) -> None:
    """Queue a run's failed and cancelled cases again, on its frozen sources."""
    with options.open_client(url, keep_server=True) as client:
        run = client.get_run(run_id)
        retried = run.retry(force=force)
        notify(f"Queued {counted(retried, 'case')} of run {run.id} again.")
        for reason in run.status()["obstacles"] if retried else []:
            notify(reason)


def _seconds(context: click.Context, _: click.Parameter, age: str | None) -> float | None:
    if age is None:
        return None
    if (seconds := seconds_of(age)) is None:
        raise click.BadParameter(f"cannot read {age!r}; write a number and s, min, h, d or w, as in 30d")
    return seconds


@click.command()
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option(
    "--older-than",
    metavar="AGE",
    callback=_seconds,
    help="Your runs that ended longer ago than this, as in 30d or 12h.",
)
@click.option("-f", "--force", is_flag=True, help="Other users' runs too, and a RUN that is running.")
@options.url
def rm(run_ids: tuple[str, ...], older_than: float | None, force: bool, url: str | None) -> None:
    """Remove runs and their results from the server."""
    if bool(run_ids) == (older_than is not None):
        raise BadInput("name the runs to remove, or give --older-than" + ", but not both" * bool(run_ids))
    with options.open_client(url) as client:
        if older_than is not None:
            return notify(f"Removed {counted(client.remove_older_than(older_than, force=force), 'run')}.")
        doomed = [client.get_run(run_id) for run_id in dict.fromkeys(run_ids)]
        for run in [] if force else doomed:  # all or none
            run.require_removable()
        for run in doomed:
            run.remove(force=True)
            notify(f"Removed run {run.id}.")
