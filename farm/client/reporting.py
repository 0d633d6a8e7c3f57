"""Writes result files as an HTML report, and its plots as files."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from farm.analysis.loading import load, require_metric
from farm.analysis.metrics import METRICS, TIME, VALUE
from farm.errors import BadInput
from farm.host.files import replacing, require_writable
from farm.render.html import roofline, saving
from farm.render.html.page import render_page
from farm.render.html.plots import plot_sections
from farm.results.reading import has_column
from farm.results.selection import Selection, read_selected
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
    encode = saving.encoder(plot_format) if plots else None
    (opened,) = read_selected([files], selection)
    usual = [VALUE.name] * has_column(opened, "value") + [name for name in METRICS if name != VALUE.name]
    metrics = [METRICS[name] for name in dict.fromkeys(metric_names or usual)]
    columns = [*TIME.columns, *roofline.COLUMNS, *(column for metric in metrics for column in metric.columns)]
    results = load(opened, columns, most_notes=math.inf)
    for name in metric_names:
        require_metric(results, METRICS[name])
    chapters = plot_sections(results.sections, metrics)
    page = render_page(opened, results, chapters).encode()
    try:
        with replacing(output) as file:
            file.write(page)
        notify(f"Wrote {output}")
        if plots and encode:
            notify(f"Wrote {counted(saving.save_plots(chapters, plots, plot_format, encode), 'plot')} to {plots}")
    except OSError as error:
        raise BadInput(f"cannot write {error.filename or output}: {error.strerror}") from None
    if any(view.unplotted for chapter in chapters for view in chapter.views):
        notify("Not everything is plotted, though every row is in the tables. The filters choose what to plot.")
