"""Aligned text tables. No cell is ever cut or broken. rich's tables are too slow for 100,000 cells."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len

from farm.render.screen import GAP, Screen
from farm.text.escaping import plain


@dataclass(frozen=True)
class Column:
    """Any of its text may be a user's."""

    heading: str | list[str]  # a list has a line each
    cells: Sequence[str]
    styles: Sequence[str] = ()  # one for each cell, or none
    asides: Sequence[str] = ()  # likewise: a dim remark after each cell, under the same heading
    is_left_aligned: bool = False

    @property
    def heading_lines(self) -> list[str]:
        return [self.heading] if isinstance(self.heading, str) else self.heading

    @functools.cached_property
    def width(self) -> int:
        return max(_widest(self.heading_lines), _widest(self.cells) + self._aside_width)

    @functools.cached_property
    def _aside_width(self) -> int:
        """With the space before it."""
        widest = _widest(self.asides)
        return widest and widest + 1

    def padded_heading(self, depth: int) -> list[str]:
        lines = self.heading_lines
        return _padded([""] * (depth - len(lines)) + lines, self.width, self.is_left_aligned)

    def painted_cells(self, screen: Screen) -> list[str]:
        cells = _padded(self.cells, self.width - self._aside_width, self.is_left_aligned)
        if self.styles:
            cells = [screen.paint(cell, style) for cell, style in zip(cells, self.styles, strict=True)]
        if self._aside_width:
            asides = _padded(self.asides, self._aside_width, is_left_aligned=False)
            cells = [cell + screen.paint(aside, "dim") for cell, aside in zip(cells, asides, strict=True)]
        return cells


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    gap: str = GAP
    heading_style: str = ""

    @classmethod
    def of_rows(cls, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
        """A listing: aligned left, under bold headings."""
        columns = zip(headings, *rows, strict=True)
        return cls([Column(name, list(map(str, cells)), is_left_aligned=True) for name, *cells in columns], GAP, "bold")

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns) + len(self.gap) * max(len(self.columns) - 1, 0)

    def narrowed(self, width: int, dispensable: Iterable[str], of_last: int | None = None) -> "Table":
        """Drops the columns with these headings, in turn, until it fits. Of the last, only `of_last` places must."""
        table, spare = self, 0 if of_last is None else max(self.columns[-1].width - of_last, 0)
        for heading in dispensable:
            if table.width - spare > width:
                table = replace(table, columns=[column for column in table.columns if column.heading != heading])
        return table

    def heading_lines(self, screen: Screen) -> list[str]:
        depth = max(len(column.heading_lines) for column in self.columns)
        lines = self._joined(column.padded_heading(depth) for column in self.columns)
        return [screen.paint(line, self.heading_style) for line in lines]

    def body_lines(self, screen: Screen) -> list[str]:
        """One for each row, however narrow the screen."""
        return self._joined(column.painted_cells(screen) for column in self.columns)

    def lines(self, screen: Screen) -> list[str]:
        return self.heading_lines(screen) + self.body_lines(screen)

    def _joined(self, columns: Iterable[list[str]]) -> list[str]:
        return [self.gap.join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _is_simple(texts: Iterable[str]) -> bool:
    """The usual case, and several times as quick: each character is harmless and takes one place."""
    whole = "".join(texts)
    if whole.isascii():
        return whole.isprintable()
    return all(plain(character) == character and cell_len(character) == 1 for character in set(whole))


def _widest(texts: Sequence[str]) -> int:
    return max(map(len, texts) if _is_simple(texts) else map(cell_len, map(plain, set(texts))), default=0)


def _padded(texts: Sequence[str], width: int, is_left_aligned: bool) -> list[str]:
    pad = str.ljust if is_left_aligned else str.rjust
    if _is_simple(texts):
        return [pad(text, width) for text in texts]
    cleaned = {text: plain(text) for text in set(texts)}
    padded = {text: pad(clean, width + len(clean) - cell_len(clean)) for text, clean in cleaned.items()}
    return [padded[text] for text in texts]
