"""A section's cells for one metric, before any format is chosen."""

import itertools
import math
import statistics
from collections import Counter
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

from farm.analysis.metrics import Metric
from farm.analysis.sections import Point, Section
from farm.records import RETRIED, parsed
from farm.results.columns import Row
from farm.text.words import spell_config, spell_value


class Cell(NamedTuple):
    text: str = ""
    aside: str = ""
    kind: str = ""  # best, unchecked, candidate, barred, failed or idle
    value: float | None = None
    row: Row | None = None  # of a value that counts
    without_value: Row | None = None  # the row, where its status stands in place of such a value


_EMPTY = Cell()
LEAST_COVERAGE = 0.8  # of the points that the fullest rival has


@dataclass(frozen=True)
class Grid:
    label_headings: list[str]
    labels: list[list[str]]  # by line
    headings: list[str]
    cells: list[list[Cell]]  # by line
    means: list[Cell]  # empty if there are none
    remark: str  # about the means
    key: str  # to the configs, where they are abridged

    def with_asides(self, metric: Metric) -> "Grid":
        cells = [[Cell(c.text, metric.aside(c.row), *c[2:]) if c.row else c for c in line] for line in self.cells]
        return replace(self, cells=cells)


def grid_of(section: Section, metric: Metric, with_means: bool = True, widest_config: float = math.inf) -> Grid:
    names = section.label_names
    is_tuned = section.is_tuned
    configs, key = _configs(section, widest_config) if is_tuned else ({}, "")
    labels, cells = [], []
    for point, values in zip(section.points, section.labels, strict=True):
        winners = section.best(point, metric)
        for config, line in point.lines.items():
            labels.append([*values, configs[config]] if is_tuned else values)
            cells.append([_cell(line.get(rival), metric, winners, section.is_checked) for rival in section.rivals])
            if point.has_candidates:
                cells[-1] = [_marked(cell, point) for cell in cells[-1]]
    means, remark = _means(section, metric) if with_means and metric.averages else ([], "")
    headings = [section.name_of(rival) for rival in section.rivals]
    return Grid([*names, "config"] if is_tuned else names, labels, headings, cells, means, remark, key)


def _configs(section: Section, widest: float) -> tuple[dict[str, str], str]:
    """Each config's label. Where they are too wide, they are values alone, with a key that names those."""
    configs = dict.fromkeys(config for point in section.points for config in point.lines)
    spelled = {config: spell_config(config) for config in configs}
    if max(map(len, spelled.values())) <= widest:
        return spelled, ""
    names = list(dict.fromkeys(name for config in configs for name in parsed(config)))
    for config in configs:
        values = parsed(config)
        spelled[config] = "/".join(spell_value(values.get(name, "-")) for name in names) if values else ""
    return spelled, f"config: {' / '.join(names)}"


def _marked(cell: Cell, point: Point) -> Cell:
    row = cell.row
    if row is not None and point.is_barred(row):
        return cell._replace(kind="barred")
    if row is None or cell.kind or row.get("finalist") is not False:
        return cell
    is_out = point.is_out((row["provider"], row.get("variant")), row)
    return Cell(cell.text, cell.aside, "candidate", cell.value, row) if is_out else cell


def _means(section: Section, metric: Metric) -> tuple[list[Cell], str]:
    """Geometric, and all over the same points, so that failing on the slow ones flatters nobody.

    A rival that lacks many points gets none, since it would take those points out of everybody's mean.
    """
    finest = [point.finest(metric) for point in section.points]
    points = [{rival: pair[0] for rival, pair in found.items() if pair[0] > 0} for found in finest]
    counts = Counter(itertools.chain.from_iterable(points))
    rivals = {rival for rival, count in counts.items() if count >= LEAST_COVERAGE * max(counts.values())}
    shared = [point for point in points if rivals <= point.keys()]
    if not rivals or len(shared) < 2:
        return [], ""
    means = {rival: statistics.geometric_mean(map(itemgetter(rival), shared)) for rival in rivals}
    # A mean that holds an unchecked time cannot win.
    partly_checked = {rival for found in finest for rival, (_, row) in found.items() if not row["checked"]}
    contenders = rivals - section.wrong - (partly_checked if section.is_checked else set())
    eligible = sorted((means[rival] for rival in contenders), reverse=not metric.less_is_better)
    cells = dict.fromkeys(section.rivals, _EMPTY)
    for rival, mean in means.items():
        is_best = rival in contenders and eligible[1:] and mean == eligible[0]
        kind = "unchecked" if rival in section.unchecked else "best" if is_best else ""
        cells[rival] = Cell(metric.spell(mean), "", kind, mean)
    remarks = [
        f"over {len(shared):,} of the {len(points):,} points" if len(shared) < len(points) else "",
        "at each point's best config" if section.is_tuned else "",
        "none for a provider that lacks over a fifth of the points" if len(rivals) < len(counts) else "",
        *section.failures,
    ]
    return list(cells.values()), f"geomean: {'; '.join(filter(None, remarks))}" if any(remarks) else ""


def _cell(row: Row | None, metric: Metric, winners: set[int], others_are_checked: bool) -> Cell:
    if row is None:
        return _EMPTY
    value, status = metric.value(row), row["status"]
    if status in RETRIED:
        return Cell(status, "" if value is None else metric.spell(value), "failed", value, None, row)
    if value is None:
        return Cell("-" if status == "ok" else status, "", "idle", None, None, row)
    kind = "best" if id(row) in winners else "unchecked" if others_are_checked and not row["checked"] else ""
    return Cell(metric.spell(value), metric.aside(row), kind, value, row)
