from pathlib import Path
from typing import Any

import click

from farm.cli import result_files
from farm.cli.options import notify


@click.command()
@result_files.files
@result_files.filters
@result_files.output_format("json", "triton")
def best(files: tuple[Path, ...], output_format: str, **filters: Any) -> None:
    """Print each shape's best tuning config, and its gain over the provider's defaults.

    json gives a record for each winner, and triton gives triton.Config lines to paste. A folder stands for the
    .parquet files under it.
    """
    from farm.analysis.best import contests_of
    from farm.render import best, exports
    from farm.render.screen import Screen
    from farm.results.reading import parameter_order

    opened = result_files.open_files(files, **filters)
    contests = contests_of(opened)
    order = parameter_order(file.table for file in opened)
    if output_format == "text":
        screen = Screen.standard_output()
        screen.print(best.text_lines(screen, contests, order))
    elif output_format == "triton":
        click.echo("\n".join(best.triton_lines(contests, order)))
    else:
        click.echo(exports.as_json(list(best.winner_records(contests))))
        for loss in best.losses(contests, order):
            notify(loss)
