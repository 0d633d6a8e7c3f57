from pathlib import Path
from typing import Any

import click

from farm.cli import answers, options
from farm.cli.options import notify
from farm.errors import BadInput
from farm.tables.metrics import METRICS


@click.command()
@answers.files
@click.option("-o", "--output", type=click.Path(path_type=Path), default="report.html", show_default=True)
@click.option(
    "--metric",
    "names",
    multiple=True,
    type=answers.metric_names,
    help="What to plot. May be repeated. Default: time, speedup, gbps and tflops.",
)
@click.option("--plots", type=click.Path(path_type=Path), metavar="FOLDER", help="Also save each plot in this folder.")
@click.option("--plot-format", type=click.Choice(["png", "svg"]), default="png", show_default=True)
@answers.filters
def report(
    files: tuple[Path, ...], output: Path, names: tuple[str, ...], plots: Path | None, plot_format: str, **filters: Any
) -> None:
    """Write result files as one HTML page that works offline.

    It has who wins where, plots, sortable tables, the failures, and the hardware and versions. A folder stands for
    the .parquet files under it.
    """
    from farm.files import replacing
    from farm.reporting.page import REPORT_COLUMNS, render_page
    from farm.reporting.plots import plan_plots, save_plots
    from farm.tables.loading import load, require_metric
    from farm.tables.words import counted

    if output.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"the report is a web page, so name a .html file, not {output}. --plots saves pictures.")
    options.require_writable(output)
    (opened,) = answers.open_files(files, **filters)
    results = load(opened, REPORT_COLUMNS, most_notes=float("inf"))
    metrics = [METRICS[name] for name in dict.fromkeys(names)]
    for metric in metrics:
        require_metric(results, metric)
    if plots is not None:
        plots.mkdir(parents=True, exist_ok=True)
    planned = plan_plots(results.sections, metrics)
    page = render_page(opened, results, planned).encode(errors="replace")
    try:
        with replacing(output) as file:
            file.write(page)
        notify(f"Wrote {output}")
        if plots is not None:
            notify(f"Wrote {counted(save_plots(planned, plots, plot_format), 'plot')} to {plots}")
    except OSError as error:
        raise BadInput(f"cannot write the report: {error.strerror}") from None
    if planned.is_partial:
        notify("Not everything is plotted, though every row is in the tables. The filters choose what to plot.")
