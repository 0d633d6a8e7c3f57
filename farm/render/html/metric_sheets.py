"""A section's table: a line for each point and config, with cells for each metric."""

import functools
from collections.abc import Mapping, Sequence

from farm.analysis.grid import LEAST_COVERAGE, Cell, Grid, grid_of
from farm.analysis.metrics import Metric
from farm.analysis.sections import Point, Section
from farm.analysis.winners import against_best_rival
from farm.records import parsed
from farm.render.html.sheets import Body, Line, Sheet, head_of, terms_of, with_tip
from farm.text.escaping import html, plain
from farm.text.words import cause, times

_RATIOS_ALREADY = ("speedup", "error")
# What a cell counts for in a mean. means.js reads these.
_NOTHING, _MAY_WIN, _UNCHECKED = "0", "1", "2"


def metric_sheet(section: Section, metrics: Sequence[Metric], anchors: Mapping[int, str]) -> Sheet:
    """`anchors` has the line of each failure, by the `id` of its row."""
    grids = (grid_of(section, metric) for metric in metrics)
    first = next(grids)
    names = first.label_headings or [""]
    lines: list[Line] = []
    for number, point in enumerate(section.points):
        for config, line in point.lines.items():
            labels = first.labels[len(lines)] or [""]
            words = {row["status"] for row in line.values()} - {"ok"}
            words |= {"warning" for row in line.values() if row["warnings"]}
            terms = terms_of({name: point.params[name] for name in names if name in point.params}, parsed(config))
            head = head_of(names, labels)
            lines.append(Line(terms, plain(" ".join(sorted(words))), list(map(plain, labels)), head, number))
    bodies = [_body(section, metrics[0], first, anchors)]
    bodies += [_body(section, metric, grid, anchors) for metric, grid in zip(metrics[1:], grids, strict=True)]
    constants = {name: value for name, value in section.points[0].params.items() if name not in section.varying}
    return Sheet(names, first.headings, lines, bodies, terms_of(constants))


def _body(section: Section, metric: Metric, grid: Grid, anchors: Mapping[int, str]) -> Body:
    has_ratios = metric.has_best and metric.name not in _RATIOS_ALREADY and len(section.rivals) > 1
    lines: list[str] = []
    roles: list[str] = []
    no_ratios: list[float | None] = [None] * len(section.rivals)
    cell_html = functools.partial(_cell, anchors)
    for point in section.points:
        own = grid.cells[len(lines) : len(lines) + len(point.lines)]
        roles += (its_roles := [_roles(point, cells) for cells in own])
        ratios = _ratios(own, its_roles, metric) if has_ratios else [no_ratios] * len(own)
        lines += ["".join(map(cell_html, *line)) for line in zip(own, ratios, strict=True)]
    legend = section.legend(metric)
    if has_ratios:
        legend += f"; × is how many times as {'fast' if metric.name == 'time' else 'good'} as the best rival"
    legend += "; the best is green" * metric.has_best
    if any(cell.kind == "candidate" for cells in grid.cells for cell in cells):
        legend += ", and a grey candidate missed the final, so it cannot be best"
    wrong = section.wrong
    barred = [column for column, rival in enumerate(section.rivals) if rival in wrong]
    means = {
        **{"roles": roles, "barred": barred, "coverage": LEAST_COVERAGE, "isTuned": section.is_tuned},
        **{"metric": metric.name, "lessIsBetter": metric.less_is_better, "hasRatios": has_ratios},
        "failures": list(map(plain, section.failures)),
    }
    aside = max(len(cell.aside) for cells in grid.cells for cell in cells)
    return Body(
        lines,
        [[cell.value for cell in cells] for cells in grid.cells],
        [plain(f"{legend}.")],
        _footer(grid.means, metric, has_ratios, barred, roles),
        plain(grid.remark),
        f"--aside: {aside}ch; --ratio: {6 * has_ratios}ch",  # every cell keeps that room, so the values line up
        means if metric.averages else None,
    )


def _roles(point: Point, cells: list[Cell]) -> str:
    return "".join(
        [
            _NOTHING
            if row is None or (point.has_candidates and point.is_out((row["provider"], row["variant"]), row))
            else _UNCHECKED
            if kind == "unchecked"
            else _MAY_WIN
            for _, _, kind, _, row, _ in cells
        ]
    )


def _ratios(lines: list[list[Cell]], roles: list[str], metric: Metric) -> list[list[float | None]]:
    """For the lines of one point."""
    contenders: list[tuple[float, int]] = []
    counting = []
    for cells, of_line in zip(lines, roles, strict=True):
        values = [None if role == _NOTHING else cell.value for cell, role in zip(cells, of_line, strict=True)]
        contenders += [(value or 0, column) for column, value in enumerate(values) if of_line[column] == _MAY_WIN]
        counting.append(values)
    return [against_best_rival(values, contenders, metric.less_is_better) for values in counting]


def _footer(means: list[Cell], metric: Metric, has_ratios: bool, barred: list[int], roles: list[str]) -> str:
    """It has no ratios if a rival that may win has no mean, since that one may be the best."""
    rivals = [
        (cell.value or 0, column)
        for column, cell in enumerate(means)
        if column not in barred and {line[column] for line in roles} - {_NOTHING} == {_MAY_WIN}
    ]
    contenders = rivals if has_ratios and all(mean for mean, _ in rivals) else []
    ratios = against_best_rival([cell.value for cell in means], contenders, metric.less_is_better)
    cells = "".join(_cell({}, cell, ratio) for cell, ratio in zip(means, ratios, strict=True))
    return cells and f'<tr><th scope="row">geomean</th>{cells}</tr>'


def _cell(anchors: Mapping[int, str], cell: Cell, ratio: float | None) -> str:
    text, aside, kind, _, row, without_value = cell
    if without_value is not None:
        row = without_value
        if id(row) in anchors:
            text = f'<a href="#{anchors[id(row)]}" data-tip="{html(cause(row["detail"]))}">{html(text)}</a>'
        else:
            text = with_tip(text, cause(row["detail"])) if row["detail"] else html(text)
    elif row and row["warnings"] and (warnings := " ".join(filter(None, row["warnings"]))):
        text = f"{with_tip('!', warnings, 'doubt')} {text}"
    start = f'<td class="{kind}">' if kind else "<td>"
    return f"{start}{text}<b>{times(ratio) if ratio else ''}</b><small>{aside}</small></td>"
