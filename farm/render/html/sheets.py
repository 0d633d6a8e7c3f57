"""A table of the report, which sheets.js sorts, filters and pages. Only its first page is in the HTML itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from markupsafe import Markup

from farm.render.html.packing import packed
from farm.text.escaping import html, plain
from farm.text.words import spell_value

PAGE = 25

_SHORTEST_WITH_FILTER = 5
_WIDEST_LABEL = 64  # letters; a longer one wraps


class Line(msgspec.Struct, omit_defaults=True):
    """What a line is about, whichever metric is shown."""

    terms: dict[str, str]  # what `name=value` finds
    words: str = ""  # what else the filter finds
    labels: list[str] = []
    head: str = ""  # the labels as HTML
    point: int = 0  # the lines of a tuned point have the same
    anchor: str = ""  # the id by which links reach it


@dataclass(frozen=True)
class Body:
    """The cells that follow each line's labels."""

    cells: list[str]  # as HTML, by line
    keys: Sequence[Sequence[float | str | None]]  # to sort by
    remarks: Sequence[str] = ()
    footer: str = ""
    about_footer: str = ""
    style: str = ""
    means: Mapping[str, Any] | None = None  # what the footer of a filtered table is made from


@dataclass(frozen=True)
class Sheet:
    label_headings: Sequence[str]
    headings: Sequence[str]
    lines: list[Line]
    bodies: list[Body]  # one for each metric
    constants: dict[str, str] = field(default_factory=dict)  # terms of every line

    @property
    def has_filter(self) -> bool:
        return len(self.lines) >= _SHORTEST_WITH_FILTER

    @property
    def example(self) -> str:
        """Of what the filter takes."""
        return "".join([f"{name}={value}" for name, value in self.lines[0].terms.items()][-1:])

    @property
    def label_widths(self) -> str:
        """The labels share a cell, so that they stay in view together. These line them up."""
        columns = zip((f"{name} ▲" for name in self.label_headings), *(line.labels for line in self.lines), strict=True)
        return " ".join(f"{min(max(map(len, texts)), _WIDEST_LABEL)}ch" for texts in columns)

    @property
    def first_page(self) -> Markup:
        lines = zip(self.lines[:PAGE], self.bodies[0].cells, strict=False)
        return Markup("".join(f"<tr{_id(line)}>{line.head}{cells}</tr>" for line, cells in lines))

    @property
    def packed(self) -> Markup:
        return Markup(" ").join(map(packed, [{"lines": self.lines, "constants": self.constants}, *self.bodies]))


def terms_of(*values: Mapping[str, Any]) -> dict[str, str]:
    return {plain(name): plain(spell_value(value)) for some in values for name, value in some.items()}


def head_of(names: Sequence[str], labels: Sequence[str], bare: str = "config") -> str:
    """A narrow screen has no room for columns, so it shows each value's name."""
    spans = (
        f"<span><i>{html(name)}=</i>{html(label)}</span>" if label and name != bare else f"<span>{html(label)}</span>"
        for name, label in zip(names, labels, strict=True)
    )
    return f'<th scope="row"><div>{"".join(spans)}</div></th>'


def with_tip(words: str, tip: str, kind: str = "") -> str:
    """A button, so that the keyboard and a finger reach the tip too."""
    return f'<button class="tipped {kind}" data-tip="{html(tip)}">{html(words)}</button>'


def _id(line: Line) -> str:
    return f' id="{line.anchor}"' if line.anchor else ""
