"""Bars for a list of shapes, each with its value and its 20–80% range."""

from collections import defaultdict

from farm.analysis.metrics import Metric
from farm.analysis.sections import Rival, Section
from farm.render.html.charts import BAD, INK, MUTED, Chart, Spec, Tip, at, frame, mark, owned
from farm.render.html.looks import Look, Looks
from farm.render.html.panels import Panel
from farm.render.html.readings import extents_of, readings_at, tip_lines
from farm.text.escaping import plain
from farm.text.words import shortened, spell_point

_PITCH = 13  # pixels for a bar, or for a line of a label
_LONGEST_LABEL = 20
_ROOM_FOR_VALUE = 48
_WIDEST_SPAN = 8  # beyond it, one scale would leave the small shapes no length to compare


def bar_chart(section: Section, panel: Panel, metric: Metric, looks: Looks) -> Chart:
    """y counts bars from the top, and x is a share of the longest."""
    readings = [readings_at(point, metric) for point in panel.points]
    longest = [max([0, *extents_of([at_point])]) for at_point in readings]
    is_scaled_apart = not metric.is_rate and max(longest) > _WIDEST_SPAN * min(filter(None, longest), default=0) > 0
    bars: dict[Rival, list[Spec]] = defaultdict(list)
    labels, borders, tips = [], [0.0], []
    for point, at_point, own in zip(panel.points, readings, longest, strict=True):
        shape = {name: point.params[name] for name in panel.along if name in point.params}
        label = _wrapped([plain(spell_point({name: value})) for name, value in shape.items()])
        rivals = [rival for rival in looks if rival in at_point]
        borders.append(borders[-1] + max(len(rivals), len(label)) + 1)
        middle = (borders[-2] + borders[-1]) / 2
        labels += [{"y": middle + index + 0.5 - len(label) / 2, "text": line} for index, line in enumerate(label)]
        tips.append(Tip(None, middle, [plain(spell_point(shape)), *tip_lines(at_point, metric, looks)]))
        whole = (own if is_scaled_apart else max(longest)) or 1
        winners = section.best(point, metric)
        best = {rival for line in point.lines.values() for rival, row in line.items() if id(row) in winners}
        for index, rival in enumerate(rivals):
            reading = at_point[rival]
            bar: Spec = {"y": middle + index + 0.5 - len(rivals) / 2, "text": reading.words, "end": 0, **MUTED}
            if reading.value is None:
                bar["text"] = plain(shortened(f"{looks[rival].name}: {reading.words}", 30))
                bar |= {"fill": BAD, "fillOpacity": 1} if reading.is_failure else {}
            else:
                x, low, high = (max(one, 0) / whole for one in (reading.value, *(reading.band or [reading.value] * 2)))
                bar |= {"x": x, "low": low, "high": high, "end": max(x, high)}
                bar |= {"fontWeight": "bold", "fillOpacity": 1} if rival in best else {}
            bars[rival].append(bar)
    scales: list[Spec] = [
        {"name": "x", "domain": [0, 1], "range": [0, {"signal": f"width - {_ROOM_FOR_VALUE}"}]},
        {"name": "y", "domain": [0, borders[-1]], "range": "height", "reverse": True},
    ]
    words = {"text": {"field": "text"}, "align": "right", "baseline": "middle", "fill": INK}
    marks = [mark("text", labels, x=-8, y=at("y"), **words)]
    marks += [one for rival, rows in bars.items() for one in owned(looks[rival], _bars(rows, looks[rival]))]
    axis = {"scale": "y", "orient": "left", "values": borders[:-1], "grid": True, "labels": False, "domain": False}
    spec = frame(scales, [axis], marks, _PITCH * borders[-1] + 12)
    return Chart(spec, tips, ["Each group is scaled to its longest bar."] * is_scaled_apart)


def _bars(rows: list[Spec], look: Look) -> list[Spec]:
    valued = [row for row in rows if "x" in row]
    words = {name: {"field": name} for name in ("text", "fill", "fillOpacity", "fontWeight")}
    return [
        mark("rect", valued, x=-1, x2=at("x"), yc=at("y"), height=_PITCH - 2, fill=look.colour),
        mark("rule", valued, x=at("x", "low"), x2=at("x", "high"), y=at("y"), stroke=INK, strokeWidth=1.5),
        mark("text", rows, x=at("x", "end"), dx=4, y=at("y"), baseline="middle", fontSize=10, **words),
    ]


def _wrapped(words: list[str]) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + len(word) < _LONGEST_LABEL:
            lines[-1] += f" {word}"
        else:
            lines.append(shortened(word, _LONGEST_LABEL))
    return lines
