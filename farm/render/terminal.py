"""Sections and notes for a terminal or a pipe."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from farm.analysis.grid import Grid, grid_of
from farm.analysis.metrics import TIME, TIME_IN_BRIEF, VALUE, WITH_LAUNCHES, Metric
from farm.analysis.notes import Notes, repro_command
from farm.analysis.sections import Section
from farm.render.layout import MARKS, Layout
from farm.render.screen import GAP, Screen
from farm.results.columns import is_bound_by_launches
from farm.text.escaping import plain
from farm.text.words import cause, counted, spell_case, spell_counts

_ROOM_FOR_FIGURES = 44
_MEANINGS = {
    "best": "best",
    "unchecked": "not checked, so never best",
    "candidate": "not a finalist, so never best",
    "barred": "its config is wrong elsewhere, so never best",
}


def section_lines(
    screen: Screen, sections: Sequence[Section], metric: Metric, with_means: bool = True
) -> Iterator[str]:
    kinds: set[str] = set()
    for section, shown in _tables(sections, metric):
        grid, numbered = _with_room(screen, grid_of(section, shown, with_means, widest_config=screen.width / 2))
        layout = Layout(screen, grid)
        if shown is TIME and layout.crowding > (1, False):
            brief = Layout(screen, layout.grid.with_asides(TIME_IN_BRIEF))
            if brief.crowding < layout.crowding:
                shown, layout = TIME_IN_BRIEF, brief
        kinds.update(cell.kind for line in layout.grid.cells for cell in line)
        yield from screen.wrap(f"{section.name} {section.place}".rstrip() + f": {section.legend(shown)}", "bold")
        if section.varying and section.constants:
            yield from screen.wrap(section.constants)
        if layout.grid.key:
            yield from screen.wrap(layout.grid.key)
        yield from numbered
        yield from layout.lines()
    if legend := [f"{MARKS[kind]} {meaning}" for kind, meaning in _MEANINGS.items() if kind in kinds]:
        together = "   ".join(legend)
        yield from (screen.paint(line, "dim") for line in ([together] if len(together) <= screen.width else legend))


def _with_room(screen: Screen, grid: Grid) -> tuple[Grid, list[str]]:
    """A value that would leave the figures no room, as a captured call may, gets a number and a line above them."""
    widest = max(screen.width - _ROOM_FOR_FIGURES, _ROOM_FOR_FIGURES)
    long = dict.fromkeys(label for labels in grid.labels for label in labels if len(label) > widest)
    if not long:
        return grid, []
    numbers = {label: f"#{number}" for number, label in enumerate(long, 1)}
    lines = [line for label, number in numbers.items() for line in screen.wrap(f"{number}: {label}")]
    return replace(grid, labels=[[numbers.get(one, one) for one in labels] for labels in grid.labels]), lines


def _tables(sections: Sequence[Section], metric: Metric) -> Iterator[tuple[Section, Metric]]:
    """Where a script by itself would report much longer times, those stand beside farm's."""
    for section in sections:
        shown = section.fitted(metric)
        is_bound = shown.name in (TIME.name, VALUE.name) and any(map(is_bound_by_launches, section.rows))
        if not (is_bound and shown.name == TIME.name):
            yield section, shown
        if is_bound:
            yield section, WITH_LAUNCHES


def note_lines(screen: Screen, notes: Notes, order: Sequence[str]) -> Iterator[str]:
    """Causes and commands are never broken, so that they can be searched for and copied."""
    for row, file in notes.failures:
        yield f"{screen.paint(row['status'], 'bad')} {plain(spell_case(row, order))}"
        yield from (GAP + plain(text) for text in (cause(row["detail"]), repro_command(row, file)) if text)
    if notes.unlisted_failures:
        yield f"{notes.unlisted_failures:,} more failures are not shown; `farm report` lists each, with its cause."
    for note in notes.notes:
        style = "doubt" if note.kind == "warning" else "dim"
        yield screen.paint(plain(f"{note.count:,}× {note.kind}: {note.sentence}"), style)
        for cases in notes.concerned(note, order):
            yield from screen.wrap(cases, "dim", GAP)
    if notes.unlisted_notes:
        yield f"{notes.unlisted_notes:,} more cases have reasons that are not shown; `farm report` lists each."
    yield f"{counted(notes.counts.total(), 'case')}: {spell_counts(notes.counts)}"
