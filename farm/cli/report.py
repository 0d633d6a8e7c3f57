import math
from pathlib import Path
from typing import Any

import click

from farm.cli import answers, options
from farm.cli.options import notify
from farm.errors import BadInput
from farm.tables.metrics import METRICS, TIME, VALUE


@click.command()
@answers.files
@click.option("-o", "--output", type=click.Path(path_type=Path), default="report.html", show_default=True)
@click.option(
    "--metric",
    "names",
    multiple=True,
    type=answers.metric_names,
    help="May be repeated. Default: every one that the files have.",
)
@click.option("--plots", type=click.Path(path_type=Path), metavar="FOLDER", help="Also save each plot in this folder.")
@click.option("--plot-format", type=click.Choice(["png", "svg"]), help="Default: png.")
@answers.filters
def report(
    files: tuple[Path, ...],
    output: Path,
    names: tuple[str, ...],
    plots: Path | None,
    plot_format: str | None,
    **filters: Any,
) -> None:
    """Write result files as one HTML page that works offline.

    It has who wins where, plots, sortable tables, the failures, and the hardware and versions. A folder stands for
    the .parquet files under it.
    """
    from farm.files import replacing
    from farm.reporting import roofline, saving
    from farm.reporting.page import render_page
    from farm.reporting.plots import plot_sections
    from farm.results.reading import has_column
    from farm.tables.loading import load, require_metric
    from farm.tables.words import counted

    if output.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"the report is a web page, so name a .html file, not {output}. --plots saves pictures.")
    if plot_format and not plots:
        raise BadInput("--plot-format needs --plots FOLDER")
    options.require_writable(output)
    suffix = plot_format or "png"
    encode = saving.encoder(suffix) if plots else None
    (opened,) = answers.open_files(files, **filters)
    usual = [VALUE.name] * has_column(opened, "value") + [name for name in METRICS if name != VALUE.name]
    metrics = [METRICS[name] for name in dict.fromkeys(names or usual)]
    columns = [*TIME.columns, *roofline.COLUMNS, *(column for metric in metrics for column in metric.columns)]
    results = load(opened, columns, most_notes=math.inf)
    for name in names:
        require_metric(results, METRICS[name])
    chapters = plot_sections(results.sections, metrics)
    page = render_page(opened, results, chapters).encode()
    try:
        with replacing(output) as file:
            file.write(page)
        notify(f"Wrote {output}")
        if plots and encode:
            notify(f"Wrote {counted(saving.save_plots(chapters, plots, suffix, encode), 'plot')} to {plots}")
    except OSError as error:
        raise BadInput(f"cannot write {error.filename or output}: {error.strerror}") from None
    if any(view.unplotted for chapter in chapters for view in chapter.views):
        notify("Not everything is plotted, though every row is in the tables. The filters choose what to plot.")
