"""Sections and notes for a terminal or a pipe."""

from collections.abc import Iterator, Sequence

from rich.cells import chop_cells

from farm.tables.escaping import plain
from farm.tables.grid import Cell, Grid, grid_of
from farm.tables.metrics import Metric
from farm.tables.notes import Notes, repro_command
from farm.tables.screen import GAP, Screen, aligned, width_of
from farm.tables.sections import Section
from farm.tables.words import cause, counted, spell_case, spell_counts

_MARKS = {"best": "*", "unchecked": "?"}
_MEANINGS = {"best": "* best", "unchecked": "? not checked, so never best"}
_STYLES = {"best": "good", "failed": "bad", "idle": "dim", "unchecked": "dim"}
_WIDEST_HEADING = 24


def section_lines(screen: Screen, sections: Sequence[Section], metric: Metric, with_means: bool = True) -> Iterator[str]:
    kinds: set[str] = set()
    for section in sections:
        grid = grid_of(section, metric, with_means)
        kinds.update(cell.kind for line in grid.cells for cell in line)
        yield from screen.wrap(f"{section.name} {section.place}".rstrip() + f": {section.legend(metric)}", "bold")
        if section.varying and section.constants:
            yield from screen.wrap(section.constants)
        yield from _table(screen, grid)
    if legend := [meaning for kind, meaning in _MEANINGS.items() if kind in kinds]:
        yield screen.paint("   ".join(legend), "dim")


def note_lines(screen: Screen, notes: Notes, order: Sequence[str]) -> Iterator[str]:
    """Causes and commands are never broken, so that they can be searched for and copied."""
    for row, file in notes.failures:
        yield f"{screen.paint(row['status'], 'bad')} {plain(spell_case(row, order))}"
        yield from (GAP + plain(text) for text in (cause(row["detail"]), repro_command(row, file)) if text)
    if notes.unlisted_failures:
        yield f"{notes.unlisted_failures:,} more failures are not shown; `farm report` lists each, with its cause."
    for note in notes.notes:
        style = "doubt" if note.kind == "warning" else "dim"
        yield screen.paint(plain(f"{note.count:,}× {note.kind}: {note.sentence[:600]}"), style)
        yield from screen.wrap(note.who, "dim", GAP)
    if notes.unlisted_notes:
        yield f"{notes.unlisted_notes:,} more warnings and reasons are not shown; `farm report` lists each."
    yield f"{counted(notes.counts.total(), 'case')}: {spell_counts(notes.counts)}"


class _Column:
    """One provider's cells, with each aside beside its value or, where room is short, under it."""

    def __init__(self, heading: str, cells: Sequence[Cell]) -> None:
        self._heading = chop_cells(plain(heading), _WIDEST_HEADING) or [""]
        self._cells = cells
        self._texts = aligned([cell.text for cell in cells])
        self._asides = aligned([cell.aside for cell in cells])
        self._sizes = width_of(self._texts[0]), width_of(self._asides[0])

    def width(self, stacked: bool) -> int:
        text, aside = self._sizes
        body = max(text, aside) + 1 if stacked else text + 1 + (aside and aside + 1)
        return max(body, *(width_of(line) + 1 for line in self._heading))

    def heading(self, stacked: bool) -> list[str]:
        return [f"{line} " for line in aligned(self._heading, self.width(stacked) - 1)]

    def lines(self, screen: Screen, stacked: bool) -> list[str]:
        """Two for each cell if stacked."""
        width, (text_size, aside_size) = self.width(stacked), self._sizes
        texts = [
            screen.paint(text + _MARKS.get(cell.kind, " "), _STYLES.get(cell.kind, ""))
            for text, cell in zip(self._texts, self._cells, strict=True)
        ]
        pairs = zip(texts, (screen.paint(aside, "dim") for aside in self._asides), strict=True)
        if stacked:
            before_text, before_aside = " " * (width - 1 - text_size), " " * (width - 1 - aside_size)
            return [line for text, aside in pairs for line in (before_text + text, f"{before_aside}{aside} ")]
        before = " " * (width - text_size - 1 - (aside_size and aside_size + 1))
        return [f"{before}{text}{aside} " if aside_size else before + text for text, aside in pairs]


def _table(screen: Screen, grid: Grid) -> Iterator[str]:
    columns = zip(grid.label_headings, zip(*grid.labels, strict=True), strict=True)
    padded = [aligned([heading, *values]) for heading, values in columns]
    labels = [GAP.join(parts) for parts in zip(*padded, strict=True)] or [""] * (len(grid.labels) + 1)
    corner, *labels = aligned(labels + ["geomean"] * bool(grid.means))
    blank = " " * width_of(corner)
    lines = [*grid.cells, grid.means] if grid.means else grid.cells
    providers = [_Column(*column) for column in zip(grid.headings, zip(*lines, strict=True), strict=True)]
    room = screen.width - len(blank)
    stacked = len(_pages(providers, room, True)) < len(_pages(providers, room, False))
    if stacked:
        labels = [line for label in labels for line in (label, blank)]
    for page in _pages(providers, room, stacked):
        headings = [column.heading(stacked) for column in page]
        for depth in range(-max(map(len, headings)), 0):
            parts = (h[depth] if len(h) >= -depth else " " * width_of(h[0]) for h in headings)
            yield _join([corner if depth == -1 else blank, *parts])
        rule = screen.paint("─" * (len(blank) + 1 + sum(column.width(stacked) + 1 for column in page)), "dim")
        body = [_join(parts) for parts in zip(labels, *(c.lines(screen, stacked) for c in page), strict=True)]
        if grid.means:
            body.insert(-2 if stacked else -1, rule)
        yield rule
        yield from filter(None, body)
        if grid.remark:
            yield from screen.wrap(grid.remark, "dim")
        yield ""


def _join(parts: Sequence[str]) -> str:
    """Each column ends in a place for its mark, which is the other half of the gap."""
    return f"{parts[0]}  {' '.join(parts[1:])}".rstrip()


def _pages(columns: list[_Column], room: int, stacked: bool) -> list[list[_Column]]:
    """Providers that do not fit go into a further table, so that no number is cut."""
    pages: list[list[_Column]] = [[]]
    used = 1
    for column in columns:
        used += column.width(stacked) + 1
        if pages[-1] and used > room:
            pages.append([])
            used = column.width(stacked) + 2
        pages[-1].append(column)
    return pages
