"""Lines along a swept parameter, with the 20–80% band."""

import itertools
import math
from collections.abc import Sequence

from farm.analysis.metrics import SPEEDUP, VALUE, Metric
from farm.analysis.script_plots import ScriptPlot
from farm.render.html.charts import (
    CROSS,
    INK,
    Chart,
    Scale,
    Spec,
    Tip,
    at,
    mark,
    markers,
    owned,
    sweep_scale,
    value_scale,
    with_axes,
)
from farm.render.html.looks import Look, Looks
from farm.render.html.panels import Panel
from farm.render.html.readings import Reading, Readings, extents_of, readings_at, tip_lines
from farm.text.escaping import plain

_MOST_MARKERS = 24
_COLUMNS = 300  # about one for each pixel


def line_chart(panel: Panel, metric: Metric, looks: Looks, plot: ScriptPlot) -> Chart:
    swept = [point.params[panel.along[0]] for point in panel.points]
    readings = [readings_at(point, metric) for point in panel.points]
    across = sweep_scale(swept, plot.x_log)
    log_span = math.inf if metric.is_rate else 8 if across.is_log else 100  # a straight line stays straight
    if metric.name == VALUE.name and plot.y_log is not None:
        log_span = 1 if plot.y_log else math.inf
    up = value_scale([value / metric.unit for value in extents_of(readings)], log_span)
    kept = _thinned(list(zip(swept, readings, strict=True)), across)
    marks = []
    if metric is SPEEDUP and up.low < 1 < up.high:
        marks.append(mark("rule", [{"y": 1}], x=0, x2={"signal": "width"}, y=at("y"), stroke=INK, strokeDash=[5, 4]))
    failing = 0
    for rival, look in looks.items():
        series = [(float(x), at_point[rival]) for x, at_point in kept if rival in at_point]
        failed = [{"x": x} for x, reading in series if reading.is_failure]
        crosses = mark("symbol", failed, x=at("x"), y=8 * failing, shape=CROSS, size=36, stroke=look.colour)
        marks += owned(look, [*_line(series, look, metric.unit, len(kept) <= _MOST_MARKERS), crosses])
        failing += bool(failed)
    name = " = ".join(panel.along)
    tips = [Tip(float(x), None, [plain(f"{name} = {x}"), *tip_lines(found, metric, looks)]) for x, found in kept]
    spec = with_axes(across, (panel.along[0] in plot.x_names[:1] and plot.x_label) or name, up, marks)
    return Chart(spec, tips, ["× marks a case that failed."] * bool(failing))


def _line(series: Sequence[tuple[float, Reading]], look: Look, unit: float, is_marked: bool) -> list[Spec]:
    """It breaks where there is no value, so that it never bridges a failure."""
    line = [{"x": x} if one.value is None else {"x": x, "y": one.value / unit, "known": 1} for x, one in series]
    band = [
        {"x": x, "y": one.band[0] / unit, "high": one.band[1] / unit, "known": 1} if one.band else {"x": x}
        for x, one in series
    ]
    stretches = [list(rows) for is_known, rows in itertools.groupby(line, lambda row: "y" in row) if is_known]
    marked = [row for rows in stretches if is_marked or len(rows) == 1 for row in rows]
    place = {"x": at("x"), "y": at("y"), "defined": {"signal": "!!datum.known"}}
    has_band = any(one.band for _, one in series)
    return [
        mark("area", band if has_band else [], **place, y2=at("y", "high"), fill=look.colour, fillOpacity=0.2),
        mark("line", line, **place, stroke=look.colour, strokeWidth=1.8 if is_marked else 1.3, strokeJoin="round"),
        markers(marked, look),
    ]


def _thinned(points: list[tuple[float, Readings]], across: Scale) -> list[tuple[float, Readings]]:
    """Each rival's highest, lowest and gaps in each column, so that a long sweep is small but keeps its spikes."""
    if len(points) <= 2 * _COLUMNS:
        return points
    kept = {0, len(points) - 1}
    for _, group in itertools.groupby(range(len(points)), lambda i: int(across.share(points[i][0]) * _COLUMNS)):
        column = list(group)
        for rival in {rival for i in column for rival in points[i][1]}:
            own = [(points[i][1][rival], i) for i in column if rival in points[i][1]]
            if valued := [(reading.value, i) for reading, i in own if reading.value is not None]:
                kept |= {min(valued)[1], max(valued)[1]}
            kept |= set({reading.words: i for reading, i in reversed(own) if reading.value is None}.values())
    return [points[i] for i in sorted(kept)]
