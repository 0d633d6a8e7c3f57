from pathlib import Path
from typing import Any

import click

from farm.analysis.metrics import METRICS, TIME, value_or
from farm.cli import result_files

_MOST_NOTES = 50


@click.command()
@result_files.files
@click.option(
    "--metric", "name", type=result_files.metric_names, help="Default: a perf_report script's value, else time."
)
@result_files.filters
@result_files.output_format("markdown", "csv", "json")
def show(files: tuple[Path, ...], name: str | None, output_format: str, **filters: Any) -> None:
    """Print result files as tables, with the best marked.

    Each benchmark and mode gets a table, with parameters down and providers across. csv and json give a record for
    each case. Points with weights are ranked by their share of the total time. A folder stands for the .parquet
    files under it.
    """
    from farm.analysis.loading import load, require_metric
    from farm.render import exports, markdown, terminal, totals
    from farm.render.screen import Screen
    from farm.results.reading import has_column

    opened = result_files.open_files(files, **filters)
    metric = METRICS[name] if name else value_or(TIME) if has_column(opened, "value") else TIME
    results = load(opened, (*metric.columns, "with_launches_us"), _MOST_NOTES)
    require_metric(results, metric)
    sections, notes, order = results.sections, results.notes, results.order
    if output_format == "text":
        screen = Screen.standard_output()
        lines = [*terminal.section_lines(screen, sections, metric), *terminal.note_lines(screen, notes, order)]
        screen.print([*lines, *totals.terminal_lines(screen, results.totals, order)])
    elif output_format == "markdown":
        lines = [*markdown.section_lines(sections, metric), *markdown.note_lines(notes, order)]
        click.echo("\n".join([*totals.markdown_lines(results.totals, order), *lines]))
    else:
        records = list(exports.case_records(sections, metric, results.totals))
        click.echo(exports.as_json(records) if output_format == "json" else exports.as_csv(records, order))
