"""Each case's TFLOP/s against its flops for each byte, under the card's ceilings."""

from collections.abc import Iterable
from typing import NamedTuple

from farm.analysis.metrics import TIME
from farm.analysis.sections import Rival, Section
from farm.render.html.drawing import INK, Drawing
from farm.render.html.looks import Looks
from farm.render.html.scales import log_scale
from farm.results.columns import Row
from farm.text.words import figure, spell_point

COLUMNS = ("gbps", "tflops", "card_gbps", "card_tflops")

_SAME_CEILING = 1.15  # cards of one model measure a little apart, and dtypes far apart
_MOST_TIPS = 300


class Dot(NamedTuple):
    rival: Rival
    params: dict[str, object]
    row: Row

    @property
    def intensity(self) -> float:
        return self.row["tflops"] * 1e3 / self.row["gbps"]


def dots_of(section: Section) -> list[Dot]:
    return [
        Dot(rival, point.params, row)
        for point in section.points
        for rival, (_, row) in point.finest(TIME).items()
        if (row["gbps"] or 0) > 0 and (row["tflops"] or 0) > 0
    ]


def draw_roofline(drawing: Drawing, section: Section, dots: list[Dot], looks: Looks) -> None:
    measured, ceilings = (_ceilings(dot.row[name] for dot in dots) for name in ("card_gbps", "card_tflops"))
    gbps = measured[0] if measured else max(dot.row["gbps"] for dot in dots)
    roofs = ceilings or [max(dot.row["tflops"] for dot in dots)]
    ridges = [tflops * 1e3 / gbps for tflops in roofs]
    intensities, speeds = [dot.intensity for dot in dots], [dot.row["tflops"] for dot in dots]
    across = log_scale(min(*intensities, *ridges) / 2, max(*intensities, *ridges) * 4)
    start = across.low * gbps / 1e3
    up = log_scale(min(start, *speeds) / 1.3, max(*roofs, *speeds) * 2)
    frame = drawing.axes(across, "flops for each byte", up)

    slope = f"M{frame.x(across.low)} {frame.y(start)}L{frame.x(ridges[0])} {frame.y(roofs[0])}"
    drawing.stroke(slope, INK, 1.3, is_dashed=not measured)
    drawing.text(frame.x(ridges[0]) - 14, frame.y(roofs[0]), f"{figure(gbps)} GB/s", INK, "end")
    for tflops, ridge in zip(roofs, ridges, strict=True):
        drawing.stroke(f"M{frame.x(ridge)} {frame.y(tflops)}H{frame.right}", INK, 1.3, is_dashed=not ceilings)
        drawing.text(frame.right, frame.y(tflops) - 5, f"{figure(tflops)} TFLOP/s", INK, "end")

    places = [(round(frame.x(x)), round(frame.y(y))) for x, y in zip(intensities, speeds, strict=True)]
    for rival, look in looks.items():
        drawing.markers({p: None for p, dot in zip(places, dots, strict=True) if dot.rival == rival}, look, 0.75)
    if len(dots) <= _MOST_TIPS:
        for (x, y), dot in zip(places, dots, strict=True):
            rates = f"{figure(dot.row['tflops'])} TFLOP/s, {figure(dot.row['gbps'])} GB/s"
            drawing.tip(
                x - 4,
                y - 4,
                x + 4,
                y + 4,
                [spell_point(dot.params, section.order), f"{looks[dot.rival].name}: {rates}"],
            )
    if measured or ceilings:
        drawing.remark("Solid lines are the card's measured ceilings.")
    if not (measured and ceilings):
        drawing.remark("A dashed line is the best that these cases reached, not the card's ceiling.")


def _ceilings(values: Iterable[float | None]) -> list[float]:
    """The highest first."""
    distinct: list[float] = []
    for value in sorted({value for value in values if value and value > 0}, reverse=True):
        if not distinct or distinct[-1] / value > _SAME_CEILING:
            distinct.append(value)
    return distinct
