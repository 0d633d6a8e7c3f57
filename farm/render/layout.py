"""Lays a grid out in the width of a screen. No number is ever cut."""

from collections.abc import Iterator, Sequence

from rich.cells import chop_cells

from farm.analysis.grid import Cell, Grid
from farm.render.screen import GAP, Screen, aligned, width_of
from farm.text.escaping import plain

MARKS = {"best": "*", "unchecked": "?", "candidate": "~"}

_STYLES = {"best": "good", "failed": "bad", "idle": "dim", "unchecked": "dim", "candidate": "dim"}
_WIDEST_HEADING = 24


class _Column:
    """One provider's cells. Each starts with a space and a place for its mark."""

    def __init__(self, heading: str, cells: Sequence[Cell]) -> None:
        self.heading = chop_cells(plain(heading), _WIDEST_HEADING) or [""]
        self._cells = cells
        self._text_size = max(map(width_of, {cell.text for cell in cells}))
        self._aside_size = max(len(cell.aside) for cell in cells)

    def width(self, is_stacked: bool) -> int:
        text, aside = self._text_size, self._aside_size
        body = max(text, aside) if is_stacked else text + (aside and aside + 1)
        return 2 + max(body, *map(width_of, self.heading))

    def lines(self, screen: Screen, is_stacked: bool) -> list[str]:
        """Stacked, each aside is on a line of its own under its value."""
        width = self.width(is_stacked)
        beside = 0 if is_stacked else self._aside_size and self._aside_size + 1
        texts = aligned([MARKS.get(cell.kind, "") + cell.text for cell in self._cells], width - beside)
        asides = [cell.aside.rjust(width if is_stacked else beside) for cell in self._cells]
        pairs = (
            (screen.paint(text, _STYLES.get(cell.kind, "")), screen.paint(aside, "dim"))
            for text, aside, cell in zip(texts, asides, self._cells, strict=True)
        )
        return [line for pair in pairs for line in pair] if is_stacked else [text + aside for text, aside in pairs]


class Layout:
    """As room runs short, the parameters close up, then the asides go under their values, then providers that do not
    fit go into a further table."""

    def __init__(self, screen: Screen, grid: Grid) -> None:
        self.grid = grid
        self._screen = screen
        lines = [*grid.cells, grid.means] if grid.means else grid.cells
        columns = [_Column(*column) for column in zip(grid.headings, zip(*lines, strict=True), strict=True)]
        values = zip(grid.label_headings, zip(*grid.labels, strict=True), strict=True)
        parts = list(zip(*(aligned([name, *texts]) for name, texts in values), strict=True)) or [()]
        least = len("geomean") * bool(grid.means)
        choices = [
            (gap, is_stacked, _pages(columns, screen.width - max(least, width_of(gap.join(parts[0]))), is_stacked))
            for is_stacked in (False, True)
            for gap in (GAP, " ")
        ]
        gap, self._is_stacked, self._pages = min(choices, key=lambda choice: len(choice[2]))
        labels = [gap.join(line) for line in parts] if grid.label_headings else [""] * (len(grid.labels) + 1)
        self._corner, *self._labels = aligned(labels + ["geomean"] * bool(grid.means))

    @property
    def crowding(self) -> tuple[int, bool]:
        return len(self._pages), self._is_stacked

    def lines(self) -> Iterator[str]:
        screen, is_stacked = self._screen, self._is_stacked
        blank = " " * width_of(self._corner)
        labels = [line for label in self._labels for line in (label, blank)] if is_stacked else self._labels
        for page in self._pages:
            depth = max(len(column.heading) for column in page)
            headings = [aligned([""] * (depth - len(c.heading)) + c.heading, c.width(is_stacked)) for c in page]
            yield from _joined([blank] * (depth - 1) + [self._corner], headings)
            rule = screen.paint("─" * (len(blank) + sum(column.width(is_stacked) for column in page)), "dim")
            body = _joined(labels, [column.lines(screen, is_stacked) for column in page])
            if self.grid.means:
                body.insert(-2 if is_stacked else -1, rule)
            yield rule
            yield from filter(None, body)
            if page is self._pages[-1] and self.grid.remark:
                yield from screen.wrap(self.grid.remark, "dim")
            yield ""


def _joined(labels: list[str], columns: list[list[str]]) -> list[str]:
    return ["".join(parts).rstrip() for parts in zip(labels, *columns, strict=True)]


def _pages(columns: list[_Column], room: int, is_stacked: bool) -> list[list[_Column]]:
    pages: list[list[_Column]] = [[]]
    for column in columns:
        if pages[-1] and sum(other.width(is_stacked) for other in (*pages[-1], column)) > room:
            pages.append([])
        pages[-1].append(column)
    return pages
