"""Writes result files as an HTML report, and its plots as files."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from farm.analysis.loading import load, require_metric
from farm.analysis.metrics import METRICS, TIME, VALUE
from farm.client.report_runs import read_runs
from farm.errors import BadInput
from farm.host.files import replacing, require_writable
from farm.render.html import roofline, saving
from farm.render.html.page import render_page
from farm.render.html.plots import plot_sections
from farm.render.html.trends import Trends
from farm.results.reading import has_column
from farm.results.selection import Selection
from farm.text.words import counted


def write_report(
    files: Sequence[Path],
    selection: Selection,
    metric_names: Sequence[str],
    output: Path,
    plots: Path | None,
    plot_format: str,
    notify: Callable[[str], None],
) -> None:
    """With no metric named, it has every one that the files have."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"the report is a web page, so name a .html file, not {output}. --plots saves pictures.")
    require_writable(output)
    runs = read_runs(files, selection)
    opened = runs.files
    usual = [VALUE.name] * has_column(opened, "value") + [name for name in METRICS if name != VALUE.name]
    metrics = [METRICS[name] for name in dict.fromkeys(metric_names or usual)]
    columns = [*TIME.columns, *roofline.COLUMNS, *(column for metric in metrics for column in metric.columns)]
    results = load(opened, columns, most_notes=math.inf)
    for name in metric_names:
        require_metric(results, METRICS[name])
    chapters = plot_sections(results.sections, metrics)
    trends = Trends(runs.history, runs.commands, chapters) if runs.history else None
    page = render_page(opened, results, chapters, trends, runs.is_latest_only).encode()
    try:
        with replacing(output) as file:
            file.write(page)
        notify(f"Wrote {output}")
        if plots:
            named = [
                (f"{one.section.name} {view.name}", plot)
                for one in chapters
                for view in one.views
                for plot in view.plots
            ]
            named += trends.named_plots() if trends else []
            notify(f"Wrote {counted(saving.save_plots(named, plots, plot_format), 'plot')} to {plots}")
    except OSError as error:
        raise BadInput(f"cannot write {error.filename or output}: {error.strerror}") from None
    if runs.is_latest_only:
        notify("The trends cover every run, and the tables the latest. For another run's tables, name its file alone.")
    if any(view.unplotted for chapter in chapters for view in chapter.views):
        notify("Not everything is plotted, though every row is in the tables. The filters choose what to plot.")
