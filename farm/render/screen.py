"""Aligned text for a terminal or a pipe. rich's tables are too slow for 100,000 cells."""

import textwrap
from collections.abc import Iterable, Sequence

import click
from rich.cells import cell_len
from rich.console import Console

from farm.text.escaping import plain

GAP = "  "
_STYLES = {
    "bold": click.style("", bold=True, reset=False),
    "dim": click.style("", dim=True, reset=False),
    "good": click.style("", fg="green", bold=True, reset=False),
    "bad": click.style("", fg="red", reset=False),
    "doubt": click.style("", fg="yellow", reset=False),
}
_RESET = click.style("", reset=True)


class Screen:
    def __init__(self, width: int, has_colour: bool) -> None:
        self.width = width
        self._has_colour = has_colour

    @classmethod
    def standard_output(cls) -> "Screen":
        console = Console()
        return cls(console.width, console.color_system is not None and not console.no_color)

    def paint(self, text: str, style: str) -> str:
        return f"{_STYLES[style]}{text}{_RESET}" if self._has_colour and style and text.strip() else text

    def wrap(self, text: str, style: str = "", indent: str = "") -> list[str]:
        """Users' text, broken between words."""
        text = indent + plain(text)
        if len(text) <= self.width:
            return [self.paint(text, style)]
        wrapper = textwrap.TextWrapper(
            self.width, subsequent_indent=indent + GAP, break_long_words=False, break_on_hyphens=False
        )
        return [self.paint(line, style) for line in wrapper.wrap(text)]

    def print(self, lines: Iterable[str]) -> None:
        click.echo("\n".join(lines), color=self._has_colour)


def width_of(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def aligned(texts: Sequence[str], least: int = 0, left: bool = False) -> list[str]:
    """Users' text, padded to one width."""
    distinct = set(texts)
    if (whole := "".join(distinct)).isascii() and whole.isprintable():  # the usual case, several times as quick
        width = max(least, *map(len, distinct), 0)
        return [text.ljust(width) if left else text.rjust(width) for text in texts]
    cleaned = {text: plain(text) for text in distinct}
    widths = {text: width_of(clean) for text, clean in cleaned.items()}
    width = max(least, *widths.values())
    for text, clean in cleaned.items():
        padding = " " * (width - widths[text])
        cleaned[text] = clean + padding if left else padding + clean
    return [cleaned[text] for text in texts]
