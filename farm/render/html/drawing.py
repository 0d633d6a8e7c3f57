"""An SVG picture that stands alone: its heading, legend and axes. All text is escaped here."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

from farm.render.html.looks import Look
from farm.render.html.scales import Scale, spell_tick
from farm.text.escaping import html
from farm.text.words import shortened

WIDTH = 440
MARGIN = 14
INK, MUTED, GRID, BAD = "#1a2130", "#5d6779", "#e6e9ef", "#c62828"
LETTER = 6.3  # about the width of one at 11 pixels

_PLOT_HEIGHT = 230
_INSET = 10  # keeps the first and the last marker off the edges


@dataclass(frozen=True)
class Frame:
    """The area between two axes."""

    across: Scale
    up: Scale
    left: float
    right: float
    top: float
    bottom: float

    def x(self, value: float) -> float:
        return round(self.left + _INSET + self.across.share(value) * (self.right - self.left - 2 * _INSET), 1)

    def y(self, value: float) -> float:
        return round(self.bottom - self.up.share(value) * (self.bottom - self.top), 1)


class Drawing:
    """Grows downwards."""

    def __init__(self, title: str, subtitle: str, looks: Iterable[Look]) -> None:
        self.height = 10.0
        self._label = f"{title}; {subtitle}"
        self._parts: list[str] = []
        for line in textwrap.wrap(title, 56, max_lines=3):
            self.height += 17
            self.text(MARGIN, self.height, line, INK, size=13, is_bold=True)
        self.remark(subtitle)
        self._legend(looks)

    def svg(self) -> str:
        height = round(self.height + 10)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
            f'font-family="Helvetica, Arial, Liberation Sans, sans-serif" font-size="11" role="img" '
            f'aria-label="{html(self._label)}"><rect width="{WIDTH}" height="{height}" fill="#fff"/>'
            f"{''.join(self._parts)}</svg>"
        )

    def text(
        self,
        x: float,
        y: float,
        words: str,
        colour: str = MUTED,
        anchor: str = "start",
        size: int = 11,
        is_bold: bool = False,
    ) -> None:
        style = f' font-size="{size}"' * (size != 11) + ' font-weight="bold"' * is_bold
        self._parts.append(
            f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}" text-anchor="{anchor}"{style}>{html(words)}</text>'
        )

    def remark(self, words: str) -> None:
        for line in textwrap.wrap(words, 78, max_lines=3):
            self.height += 15
            self.text(MARGIN, self.height, line)

    def stroke(self, path: str, colour: str, width: float = 1, is_dashed: bool = False, of: Look | None = None) -> None:
        style = f'stroke="{colour}" stroke-width="{width}"' + ' stroke-dasharray="5 4"' * is_dashed
        self._parts.append(f'<path{_owner(of)} d="{path}" fill="none" {style} stroke-linejoin="round"/>')

    def fill(self, path: str, look: Look, opacity: float = 1) -> None:
        self._parts.append(f'<path{_owner(look)} d="{path}" fill="{look.colour}" fill-opacity="{opacity}"/>')

    def markers(self, places: Iterable[tuple[float, float]], look: Look, opacity: float = 1) -> None:
        self.fill("".join(f"M{x} {y}{look.marker}" for x, y in places), look, opacity)

    def tip(self, left: float, top: float, right: float, bottom: float, lines: Iterable[str]) -> None:
        """Shown while the pointer is in that box."""
        box = f'x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" height="{bottom - top:.1f}"'
        words = "\n".join(map(html, lines))
        self._parts.append(f'<rect class="tip" {box} fill-opacity="0"><title>{words}</title></rect>')

    def axes(self, across: Scale, name: str, up: Scale) -> Frame:
        labels = [spell_tick(tick) for tick in up.ticks]
        left = MARGIN + 6 + LETTER * max(map(len, labels), default=0)
        frame = Frame(across, up, left, WIDTH - MARGIN - 8, self.height + 16, self.height + 16 + _PLOT_HEIGHT)
        for tick, label in zip(up.ticks, labels, strict=True):
            self.stroke(f"M{left:.1f} {frame.y(tick)}H{frame.right}", GRID)
            self.text(left - 6, frame.y(tick) + 4, label, anchor="end")
        taken = 0.0
        for tick in across.ticks:
            self.stroke(f"M{frame.x(tick)} {frame.top}V{frame.bottom}", GRID)
            half = LETTER * len(label := spell_tick(tick)) / 2
            if frame.x(tick) - half >= taken:
                self.text(frame.x(tick), frame.bottom + 15, label, anchor="middle")
                taken = frame.x(tick) + half + 4
        self.stroke(f"M{left:.1f} {frame.bottom}H{frame.right}", MUTED)
        self.height = frame.bottom + 32
        self.text((left + frame.right) / 2, self.height, shortened(name, 60), INK, "middle")
        return frame

    def _legend(self, looks: Iterable[Look]) -> None:
        x: float = MARGIN
        self.height += 21
        for look in looks:
            name = shortened(look.name, 60)
            width = 24 + LETTER * len(name)
            if x + width > WIDTH:
                x, self.height = MARGIN, self.height + 16
            self._parts.append(f'<g class="key"{_owner(look)} pointer-events="bounding-box">')
            self.markers([(round(x + 4, 1), self.height - 4)], look)
            self.text(x + 12, self.height, name, INK)
            self._parts.append("</g>")
            x += width


def _owner(look: Look | None) -> str:
    return "" if look is None else f' data-rival="{look.number}"'
