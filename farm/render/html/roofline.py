"""Each case's TFLOP/s against its flops for each byte, under the card's ceilings."""

from collections.abc import Iterable
from typing import NamedTuple

from farm.analysis.metrics import TIME
from farm.analysis.sections import Rival, Section
from farm.render.html.charts import INK, Chart, Scale, Spec, Tip, at, mark, markers, owned, with_axes
from farm.render.html.looks import Looks
from farm.results.columns import Row
from farm.text.escaping import plain
from farm.text.words import figure, spell_point

COLUMNS = ("gbps", "tflops", "card_gbps", "card_tflops")

_SAME_CEILING = 1.15  # cards of one model measure a little apart, and dtypes far apart
_MOST_DOTS = 300
_PLACES = 150  # along each axis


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


def roofline_chart(section: Section, dots: list[Dot], looks: Looks) -> Chart:
    measured, ceilings = (_ceilings(dot.row[name] for dot in dots) for name in ("card_gbps", "card_tflops"))
    gbps = measured[0] if measured else max(dot.row["gbps"] for dot in dots)
    roofs = ceilings or [max(dot.row["tflops"] for dot in dots)]
    ridges = [tflops * 1e3 / gbps for tflops in roofs]
    intensities, speeds = [dot.intensity for dot in dots], [dot.row["tflops"] for dot in dots]
    across = Scale(min(*intensities, *ridges) / 2, max(*intensities, *ridges) * 4, True)
    start = across.low * gbps / 1e3
    up = Scale(min(start, *speeds) / 1.3, max(*roofs, *speeds) * 2, True)

    slope = [{"x": ridges[0], "y": roofs[0], "x2": across.low, "y2": start, "text": f"{figure(gbps)} GB/s"}]
    levels = [
        {"x": across.high, "y": tflops, "x2": ridge, "y2": tflops, "text": f"{figure(tflops)} TFLOP/s"}
        for tflops, ridge in zip(roofs, ridges, strict=True)
    ]
    marks = [*_roof(slope, bool(measured), dx=-14), *_roof(levels, bool(ceilings), dy=-5)]
    # Of a rival's dots that would cover each other, one is drawn.
    places = {
        (round(across.share(dot.intensity) * _PLACES), round(up.share(dot.row["tflops"]) * _PLACES), dot.rival): dot
        for dot in dots
    }
    kept = dots if len(dots) <= _MOST_DOTS else list(places.values())
    for rival, look in looks.items():
        own = [{"x": dot.intensity, "y": dot.row["tflops"]} for dot in kept if dot.rival == rival]
        marks += owned(look, [markers(own, look, 0.75)])
    tips = sorted(_tip(dot, section, looks) for dot in kept)
    remarks = ["Solid lines are the card's measured ceilings."] * bool(measured or ceilings)
    if not (measured and ceilings):
        remarks.append("A dashed line is the best that these cases reached, not the card's ceiling.")
    return Chart(with_axes(across, "flops for each byte", up, marks), tips, remarks)


def _roof(rows: list[Spec], is_measured: bool, **shift: float) -> list[Spec]:
    start, end = {"x": at("x"), "y": at("y")}, {"x2": at("x", "x2"), "y2": at("y", "y2")}
    return [
        mark("rule", rows, **start, **end, stroke=INK, strokeWidth=1.3, strokeDash=[] if is_measured else [5, 4]),
        mark("text", rows, **start, **shift, text={"field": "text"}, align="right", fill=INK),
    ]


def _tip(dot: Dot, section: Section, looks: Looks) -> Tip:
    rates = f"{figure(dot.row['tflops'])} TFLOP/s, {figure(dot.row['gbps'])} GB/s"
    lines = [spell_point(dot.params, section.order), f"{looks[dot.rival].name}: {rates}"]
    return Tip(dot.intensity, dot.row["tflops"], list(map(plain, lines)))


def _ceilings(values: Iterable[float | None]) -> list[float]:
    """The highest first."""
    distinct: list[float] = []
    for value in sorted({value for value in values if value and value > 0}, reverse=True):
        if not distinct or distinct[-1] / value > _SAME_CEILING:
            distinct.append(value)
    return distinct
