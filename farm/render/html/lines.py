"""Lines along a swept parameter, with the 20–80% band."""

import itertools
import math
from collections.abc import Iterable

from farm.analysis.metrics import SPEEDUP, VALUE, Metric
from farm.analysis.script_plots import ScriptPlot
from farm.render.html.drawing import INK, Drawing, Frame
from farm.render.html.looks import Look, Looks
from farm.render.html.panels import Panel
from farm.render.html.readings import Reading, extents_of, readings_at, tip_lines
from farm.render.html.scales import sweep_scale, value_scale

_MOST_MARKERS = 24
_MOST_TIPS = 64

_Place = tuple[float, float]


def draw_lines(drawing: Drawing, panel: Panel, metric: Metric, looks: Looks, plot: ScriptPlot) -> None:
    swept = [point.params[panel.along[0]] for point in panel.points]
    readings = [readings_at(point, metric) for point in panel.points]
    across = sweep_scale(swept, plot.x_log)
    log_span = math.inf if metric.is_rate else 8 if across.is_log else 100  # a straight line stays straight
    extents = [value / metric.unit for value in extents_of(readings)]
    if metric.name == VALUE.name and plot.y_log is not None:
        log_span = 1 if plot.y_log else math.inf
    up = value_scale(extents, log_span)
    name = " = ".join(panel.along)
    frame = drawing.axes(across, (panel.along[0] in plot.x_names[:1] and plot.x_label) or name, up)
    if metric is SPEEDUP and up.low < 1 < up.high:
        drawing.stroke(f"M{frame.left:.1f} {frame.y(1)}H{frame.right}", INK, is_dashed=True)
    xs = [frame.x(value) for value in swept]
    failing = 0
    for rival, look in looks.items():
        series = [(x, at_point[rival]) for x, at_point in zip(xs, readings, strict=True) if rival in at_point]
        # A line breaks where there is no value, so that it never bridges a failure.
        for has_values, stretch in itertools.groupby(series, lambda pair: pair[1].value is not None):
            if has_values:
                _draw_stretch(drawing, frame, list(stretch), look, metric.unit, len(xs) <= _MOST_MARKERS)
        if failed := dict.fromkeys(round(x) for x, reading in series if reading.is_failure):
            y = frame.top - 5 + 8 * failing
            drawing.stroke("".join(f"M{x - 3} {y - 3}l6 6m0-6l-6 6" for x in failed), look.colour, 1.6, of=look)
            failing += 1
    if failing:
        drawing.remark("× marks a case that failed.")
    if len(xs) <= _MOST_TIPS:
        borders = [frame.left, *((a + b) / 2 for a, b in itertools.pairwise(xs)), frame.right]
        for (left, right), value, at_point in zip(itertools.pairwise(borders), swept, readings, strict=True):
            drawing.tip(
                left, frame.top, right, frame.bottom, [f"{name} = {value}", *tip_lines(at_point, metric, looks)]
            )


def _draw_stretch(
    drawing: Drawing, frame: Frame, stretch: list[tuple[float, Reading]], look: Look, unit: float, is_marked: bool
) -> None:
    line = _thinned((x, frame.y(reading.value / unit)) for x, reading in stretch if reading.value is not None)
    under, over = (_thinned((x, frame.y(r.band[side] / unit)) for x, r in stretch if r.band) for side in (0, 1))
    if under:
        drawing.fill(_path([*under, *reversed(over)]), look, 0.2)
    drawing.stroke(_path(line), look.colour, 1.8 if is_marked else 1.3, of=look)
    if is_marked or len(line) == 1:
        drawing.markers(line, look)


def _thinned(places: Iterable[_Place]) -> list[_Place]:
    """The highest and the lowest in each column of pixels, so that a long sweep stays small and keeps its spikes."""
    kept = []
    for _, group in itertools.groupby(places, lambda place: int(place[0])):
        column = sorted(group, key=lambda place: place[1])
        kept += sorted({column[0], column[-1]})
    return kept


def _path(places: list[_Place]) -> str:
    return "M" + "L".join(f"{x} {y}" for x, y in places)
