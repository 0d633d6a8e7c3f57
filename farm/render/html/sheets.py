"""The report's tables. Lines past the first page travel compressed, and the page unpacks them when they are wanted."""

import base64
import gzip
from collections.abc import Sequence
from dataclasses import dataclass, replace

from markupsafe import Markup

from farm.analysis.grid import Cell, grid_of
from farm.analysis.metrics import Metric
from farm.analysis.notes import Note, repro_command
from farm.analysis.sections import Section
from farm.results.columns import Row
from farm.text.escaping import html
from farm.text.words import cause, spell_case

PAGE = 25

_LONGEST_DETAIL = 8000


@dataclass(frozen=True)
class Sheet:
    headings: list[str]
    first_page: Markup
    rest: str
    lines: int
    footer: str = ""
    remarks: Sequence[str] = ()
    aside_size: int = 0  # in letters; every cell keeps that much room, so that the values line up


def metric_sheet(section: Section, metric: Metric) -> Sheet:
    grid = grid_of(section, metric)
    lines = [
        "".join([*(f"<td>{html(label)}</td>" for label in labels or [""]), *map(_cell, cells)])
        for labels, cells in zip(grid.labels, grid.cells, strict=True)
    ]
    headings = grid.label_headings or [""]
    means = f'<td colspan="{len(headings)}">geomean</td>{"".join(map(_cell, grid.means))}' if grid.means else ""
    colours = "; the best is green" * metric.has_best
    if any(cell.kind == "candidate" for cells in grid.cells for cell in cells):
        colours += ", and a grey candidate missed the final, so it cannot be best"
    legend = f"{section.legend(metric)}{colours}. Click a heading to sort."
    return replace(
        _sheet([*headings, *grid.headings], lines),
        footer=Markup(means),
        remarks=list(filter(None, [grid.remark, legend])),
        aside_size=max(len(cell.aside) for cells in grid.cells for cell in cells),
    )


def failure_sheet(failures: Sequence[tuple[Row, str | None]], order: Sequence[str]) -> Sheet:
    lines = [
        f'<td class="failed">{html(row["status"])}</td><td>{html(spell_case(row, order))}</td>{_cause(row, file)}'
        for row, file in failures
    ]
    return _sheet(["Status", "Case", "Cause"], lines)


def note_sheet(note: Note, order: Sequence[str]) -> Sheet:
    rows = (row for rows in note.rows.values() for row in rows)
    return _sheet(["Case"], [f"<td>{html(spell_case(row, order))}</td>" for row in rows])


def _sheet(headings: list[str], lines: list[str]) -> Sheet:
    first, rest = ("".join(f"<tr>{line}</tr>" for line in part) for part in (lines[:PAGE], lines[PAGE:]))
    packed = base64.b64encode(gzip.compress(rest.encode(), 4, mtime=0)).decode() if rest else ""
    return Sheet(headings, Markup(first), packed, len(lines))


def _cell(cell: Cell) -> str:
    kind = f' class="{cell.kind}"' if cell.kind else ""
    aside = f"<small> {cell.aside}</small>"
    if cell.value is None:
        return f'<td{kind} data-value="">{html(cell.text)}{aside}</td>'
    warnings = " ".join(filter(None, (cell.row and cell.row["warnings"]) or ()))
    doubt = f'<abbr title="{html(warnings)}">!</abbr> ' if warnings else ""
    return f'<td{kind} data-value="{cell.value:.6g}">{doubt}{html(cell.text)}{aside}</td>'


def _cause(row: Row, file: str | None) -> str:
    detail, command = row["detail"] or "", repro_command(row, file)
    words = html(cause(detail))
    if detail != cause(detail):
        rest = detail.removeprefix(cause(detail)).strip("\n")
        rest = rest if len(rest) <= _LONGEST_DETAIL else "…" + rest[-_LONGEST_DETAIL:]
        lines = "\n".join(map(html, rest.split("\n")))
        words = f"<details><summary>{words}</summary><pre>{lines}</pre></details>"
    return f"<td>{words}<code>{html(command)}</code></td>"
