from pathlib import Path
from typing import Any

import click

from farm.cli import result_files
from farm.cli.options import notify
from farm.errors import BadInput


@click.command()
@result_files.files
@click.option("-o", "--output", type=click.Path(path_type=Path), default="report.html", show_default=True)
@click.option(
    "--metric",
    "names",
    multiple=True,
    type=result_files.metric_names,
    help="May be repeated. Default: every one that the files have.",
)
@click.option("--plots", type=click.Path(path_type=Path), metavar="FOLDER", help="Also save each plot in this folder.")
@click.option("--plot-format", type=click.Choice(["png", "svg"]), help="Default: png.")
@result_files.filters
def report(
    files: tuple[Path, ...],
    output: Path,
    names: tuple[str, ...],
    plots: Path | None,
    plot_format: str | None,
    **filters: Any,
) -> None:
    """Write result files as one HTML page that works offline.

    It has who wins where, plots, sortable tables, the failures, and the hardware and versions. With many runs, it
    opens on their trends. A folder stands for the .parquet files under it.
    """
    from farm.client.reporting import write_report

    if plot_format and not plots:
        raise BadInput("--plot-format needs --plots FOLDER")
    write_report(files, result_files.selection(**filters), names, output, plots, plot_format or "png", notify)
