"""Lays a grid out in the width of a screen. No number is ever cut."""

from collections.abc import Iterator, Sequence

from rich.cells import chop_cells

from farm.analysis.grid import Cell, Grid
from farm.render.screen import GAP, Screen
from farm.render.table import Column, Table
from farm.text.escaping import plain

MARKS = {"best": "*", "unchecked": "?", "candidate": "~", "barred": "!"}

_STYLES = {"best": "good", "failed": "bad", **dict.fromkeys(("idle", "unchecked", "candidate", "barred"), "dim")}
_WIDEST_HEADING = 24
_NARROW_GAP = " "
_MEANS = "geomean"


class Layout:
    """As room runs short, the parameters close up, then the asides go under their values, then providers that do not
    fit go into a further table."""

    def __init__(self, screen: Screen, grid: Grid) -> None:
        self.grid = grid
        self._screen = screen
        choices = []
        for labels, is_stacked, pages in self._choices():
            choices.append((labels, is_stacked, pages))
            if len(pages) == 1:
                break
        self._labels, self._is_stacked, self._pages = min(choices, key=lambda choice: len(choice[2]))

    @property
    def crowding(self) -> tuple[int, bool]:
        return len(self._pages), self._is_stacked

    def lines(self) -> Iterator[str]:
        screen, labels = self._screen, self._label_column()
        for page in self._pages:
            table = Table([labels, *page], _NARROW_GAP)
            rule = screen.paint("─" * table.width, "dim")
            body = table.body_lines(screen)
            if self.grid.means:
                body.insert(-2 if self._is_stacked else -1, rule)
            yield from table.heading_lines(screen)
            yield rule
            yield from filter(None, body)
            if page is self._pages[-1] and self.grid.remark:
                yield from screen.wrap(self.grid.remark, "dim")
            yield ""

    def _choices(self) -> Iterator[tuple[Table, bool, list[list[Column]]]]:
        """The roomiest first."""
        grid = self.grid
        parameters = list(map(Column, grid.label_headings, zip(*grid.labels, strict=True)))
        by_provider = list(zip(*([*grid.cells, grid.means] if grid.means else grid.cells), strict=True))
        for is_stacked in (False, True):
            columns = [_provider_column(*one, is_stacked) for one in zip(grid.headings, by_provider, strict=True)]
            for gap in (GAP, _NARROW_GAP):
                labels = Table(parameters, gap)
                room = self._screen.width - max(labels.width, len(_MEANS) * bool(grid.means))
                yield labels, is_stacked, _pages(columns, room)

    def _label_column(self) -> Column:
        """The parameters as one column, which the label of the means may span."""
        labels = self._labels
        texts = labels.lines(self._screen) if labels.columns else [""] * (len(self.grid.labels) + 1)
        if self.grid.means:
            indent = " " * (len(_MEANS) - labels.width)
            texts = [*(indent + text for text in texts), _MEANS.rjust(labels.width)]
        heading, *cells = texts
        if self._is_stacked:
            cells = _interleaved(cells, [""] * len(cells))
        return Column(heading, cells, is_left_aligned=True)


def _provider_column(name: str, cells: Sequence[Cell], is_stacked: bool) -> Column:
    """Each line starts with a place for a mark. Stacked, each aside is on a line of its own under its value."""
    heading = [f" {line}" for line in chop_cells(plain(name), _WIDEST_HEADING) or [""]]
    texts = [MARKS.get(cell.kind, " ") + cell.text for cell in cells]
    styles = [_STYLES.get(cell.kind, "") for cell in cells]
    if is_stacked:
        asides = [f" {cell.aside}" for cell in cells]
        return Column(heading, _interleaved(texts, asides), _interleaved(styles, ["dim"] * len(cells)))
    return Column(heading, texts, styles, [cell.aside for cell in cells])


def _interleaved(upper: list[str], lower: list[str]) -> list[str]:
    return [text for pair in zip(upper, lower, strict=True) for text in pair]


def _pages(columns: list[Column], room: int) -> list[list[Column]]:
    pages: list[list[Column]] = [[]]
    for column in columns:
        if pages[-1] and sum(len(_NARROW_GAP) + other.width for other in (*pages[-1], column)) > room:
            pages.append([])
        pages[-1].append(column)
    return pages
