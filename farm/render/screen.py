"""The width and the colours of a terminal or a pipe."""

import textwrap
from collections.abc import Iterable

import click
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
        """Padding at the end stays outside the colour, so that it can be stripped from a line."""
        if self._has_colour and style and (words := text.rstrip()):
            return f"{_STYLES[style]}{words}{_RESET}{text[len(words) :]}"
        return text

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
