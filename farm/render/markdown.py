"""Sections and notes as Markdown."""

from collections.abc import Iterable, Iterator, Sequence

from farm.analysis.grid import Cell, grid_of
from farm.analysis.metrics import Metric
from farm.analysis.notes import Notes
from farm.analysis.sections import Section
from farm.text.escaping import markdown
from farm.text.words import cause, counted, spell_case, spell_counts

_REMARKS = {"unchecked": "not checked", "candidate": "not a finalist", "barred": "wrong elsewhere"}


def table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def section_lines(sections: Sequence[Section], metric: Metric) -> Iterator[str]:
    for section in sections:
        shown = section.fitted(metric)
        grid = grid_of(section, shown)
        yield f"### {markdown(f'{section.name} {section.place}'.rstrip())}\n"
        facts = [f"Cells: {section.legend(shown)}", section.constants if section.varying else "", grid.remark]
        yield f"{markdown('; '.join(filter(None, facts)))}.\n"
        headings = [*(grid.label_headings or [""]), *grid.headings]
        yield table_line(map(markdown, headings))
        yield table_line(["---:"] * len(headings))
        for labels, cells in zip(grid.labels, grid.cells, strict=True):
            yield table_line([*map(markdown, labels or [""]), *map(_cell, cells)])
        if grid.means:
            yield table_line(["geomean", *[""] * (len(grid.label_headings) - 1), *map(_cell, grid.means)])
        yield ""


def note_lines(notes: Notes, order: Sequence[str]) -> Iterator[str]:
    for row, _ in notes.failures:
        yield f"- **{row['status']}** {markdown(spell_case(row, order))}: {markdown(cause(row['detail']))}"
    for note in notes.notes:
        yield f"- {note.count:,}× {markdown(f'{note.kind}: {note.sentence}')}"
        yield from (f"  - Cases: {markdown(cases)}" for cases in notes.concerned(note, order))
    if unlisted := notes.unlisted_failures + notes.unlisted_notes:
        yield f"- {unlisted:,} more are not shown."
    yield f"\n{counted(notes.counts.total(), 'case')}: {markdown(spell_counts(notes.counts))}. The best is in bold."


def _cell(cell: Cell) -> str:
    text = f"**{cell.text}**" if cell.kind == "best" else cell.text
    if cell.kind in ("failed", "idle"):
        text = f"*{markdown(text)}*"
    asides = ", ".join(filter(None, [cell.aside, _REMARKS.get(cell.kind)]))
    return f"{text} ({asides})" if asides else text
