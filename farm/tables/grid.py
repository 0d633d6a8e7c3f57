"""A section's cells for one metric, before any format is chosen."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from farm.records import RETRIED
from farm.results.rows import Row
from farm.tables.metrics import Metric
from farm.tables.sections import Rival, Section
from farm.tables.words import spell_config, spell_rival, spell_value


class Cell(NamedTuple):
    text: str = ""
    aside: str = ""
    kind: str = ""  # best, unchecked, failed or idle


_EMPTY = Cell()


@dataclass(frozen=True)
class Grid:
    label_headings: list[str]
    labels: list[list[str]]  # by line
    headings: list[str]
    cells: list[list[Cell]]  # by line
    means: list[Cell]  # empty if there are none
    remark: str  # about the means


def grid_of(section: Section, metric: Metric, with_means: bool = True) -> Grid:
    names = section.varying if len(section.points) > 1 and section.varying else section.parameters
    is_tuned = any(config != "{}" for point in section.points for config in point.lines)
    labels, cells = [], []
    for point in section.points:
        values = [spell_value(point.params[name]) if name in point.params else "" for name in names]
        winners = best_rows(section.contenders(point, metric))
        for config, line in point.lines.items():
            labels.append([*values, spell_config(config)] if is_tuned else values)
            cells.append([_cell(line.get(rival), metric, winners, section.is_checked) for rival in section.rivals])
    means, points = geometric_means(section, metric) if with_means else ({}, 0)
    remarks = [
        f"over the {points:,} of {len(section.points):,} points that all have" if points < len(section.points) else "",
        "at each point's best config" if is_tuned else "",
    ]
    return Grid(
        [*names, "config"] if is_tuned else names,
        labels,
        [spell_rival(*rival) for rival in section.rivals],
        cells,
        _mean_cells(section, metric, means) if points > 1 else [],
        f"geomean: {', '.join(filter(None, remarks))}" if points > 1 and any(remarks) else "",
    )


def best_rows(contenders: list[tuple[float, Row]]) -> set[int]:
    """By `id`. Rows that tie exactly are all best."""
    return {id(row) for value, row in contenders if value == contenders[0][0]}


def geometric_means(section: Section, metric: Metric) -> tuple[dict[Rival, float], int]:
    """Over the points that all have, so that failing on the slow ones flatters nobody; and how many those are."""
    if not metric.averages:
        return {}, 0
    points = [{rival: value for rival, (value, _) in p.finest(metric).items() if value > 0} for p in section.points]
    rivals = {rival for point in points for rival in point}
    shared = [point for point in points if len(point) == len(rivals)]
    if not rivals or not shared:
        return {}, 0
    return {r: math.exp(math.fsum(math.log(point[r]) for point in shared) / len(shared)) for r in rivals}, len(shared)


def _mean_cells(section: Section, metric: Metric, means: dict[Rival, float]) -> list[Cell]:
    checked = {(row["provider"], row.get("variant")) for row in section.rows if row["checked"]}
    eligible = {rival: mean for rival, mean in means.items() if rival in checked or not checked}
    best = (min if metric.less_is_better else max)(eligible.values()) if len(eligible) > 1 else None
    kinds = {rival: "unchecked" if rival not in eligible else "best" if means[rival] == best else "" for rival in means}
    return [Cell(metric.spell(means[rival]), "", kinds[rival]) if rival in means else _EMPTY for rival in section.rivals]


def _cell(row: Row | None, metric: Metric, winners: set[int], others_are_checked: bool) -> Cell:
    if row is None:
        return _EMPTY
    value, status = metric.value(row), row["status"]
    if status in RETRIED:
        return Cell(status, "" if value is None else metric.spell(value), "failed")
    if value is None:
        return Cell("-" if status == "ok" else status, "", "idle")
    kind = "best" if id(row) in winners else "unchecked" if others_are_checked and not row["checked"] else ""
    return Cell(metric.spell(value), metric.aside(row), kind)
