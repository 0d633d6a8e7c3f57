"""From result files to sections and notes."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from farm.analysis import totals
from farm.analysis.metrics import Metric
from farm.analysis.notes import Notes
from farm.analysis.pivot import Pivot, Plots
from farm.analysis.script_plots import script_plots
from farm.analysis.sections import COLUMNS, Point, Section
from farm.analysis.wrong import WrongAnswers
from farm.errors import BadInput
from farm.results.reading import ResultFile, has_column, parameter_order, rows_of


@dataclass(frozen=True)
class Results:
    sections: list[Section]
    notes: Notes
    order: list[str]  # of the parameters
    totals: list[totals.Total]  # of the points that have weights


def load(files: Sequence[ResultFile], columns: Iterable[str], most_notes: float) -> Results:
    """The rows hold what every table needs, and `columns`."""
    wrong = WrongAnswers(files)
    pivot, notes, names = Pivot(wrong), Notes(most_notes), [*COLUMNS, *columns]
    names += [one for one in ("finalist", "value", "stage") if has_column(files, one)]  # most files are spared the cost
    weighted, has_weights = totals.Totals(wrong), has_column(files, "weight")
    names += totals.COLUMNS if has_weights else ()
    plots: Plots = {str(file.path): script_plots(file.metadata("plots"), file.path) for file in files}
    for file in files:
        path = str(file.path)
        for row in rows_of(file.table, names):
            pivot.add(row, path)
            notes.add(row, path)
            if has_weights:
                weighted.add(row, path)
    order = parameter_order(file.table for file in files)
    sections, found = pivot.sections(order, plots), weighted.found()
    return Results(_ranked(sections, found) if found else sections, notes, order, found)


def _ranked(sections: list[Section], found: Sequence[totals.Total]) -> list[Section]:
    """Each run's sections, and their points, with the largest share of the time first."""
    times = {(one.file, row["case_id"]): part.time_us for one in found for part in one.points for row in part.rows}
    runs = list(dict.fromkeys(section.origin for section in sections))

    def time_of(section: Section, point: Point) -> float:
        return max(times.get((section.file, row["case_id"]), 0) for row in point.rows())

    for section in sections:
        section.points.sort(key=functools.partial(time_of, section), reverse=True)
    return sorted(sections, key=lambda one: (runs.index(one.origin), -sum(time_of(one, at) for at in one.points)))


def has_metric(section: Section, metric: Metric) -> bool:
    metric = section.fitted(metric)
    return any(metric.value(row) is not None for row in section.rows)


def require_metric(results: Results, metric: Metric) -> None:
    """A default, which has another to fall back on, is never required."""
    if metric.otherwise:
        return
    if metric.needs and results.notes.counts["ok"] and not any(has_metric(one, metric) for one in results.sections):
        raise BadInput(f"no row has the metric {metric.name}, which needs {metric.needs}")
