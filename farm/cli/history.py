import functools
from pathlib import Path
from typing import Any

import click

from farm.cli import result_files
from farm.cli.compare import threshold_option
from farm.cli.options import notify


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE_OR_FOLDER...")
@click.option("--since", metavar="WHEN", help="Only changes since then: 7d, 2026-01-31, a run's id or a commit.")
@threshold_option("3%")
@click.option("--all", "everything", is_flag=True, help="List every event, with every case.")
@click.option("--accept-removed", is_flag=True, help="Do not fail for cases that the latest runs lack.")
@result_files.filters
@result_files.output_format("markdown", "csv", "json")
def history(
    files: tuple[Path, ...],
    since: str | None,
    threshold: float,
    everything: bool,
    accept_removed: bool,
    output_format: str,
    **filters: Any,
) -> None:
    """List the lasting changes in many runs, such as nightly ones.

    Cases that moved together are one event, with what else changed there and the command that finds its commit. One
    bad run is no change; a slow creep is.

    Exits 1 if a case got slower, broke, went missing or is no longer checked. csv and json give a record for each case
    and change.
    """
    from farm.client.history import read_history
    from farm.render import exports
    from farm.render import history as render
    from farm.render.screen import Screen

    found, repository = read_history(files, result_files.selection(**filters), threshold, since, notify, accept_removed)
    commands = functools.partial(repository.bisect_command, found)
    if output_format == "text":
        screen = Screen.standard_output()
        screen.print(render.text_lines(screen, found, commands, everything))
    elif output_format == "markdown":
        click.echo("\n".join(render.markdown_lines(found, commands, everything)))
    elif output_format == "json":
        click.echo(exports.as_json(list(render.change_records(found, commands))))
    else:
        records = list(render.change_records(found, commands))
        click.echo(exports.as_csv(records, found.order) or ",".join(name for name in render.FIELDS if name != "params"))
    raise SystemExit(found.exit_code)
