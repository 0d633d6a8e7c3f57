"""Bars for a list of shapes, each with its value and its 20–80% range."""

from farm.analysis.metrics import Metric
from farm.analysis.sections import Section
from farm.render.html.drawing import BAD, GRID, INK, LETTER, MARGIN, MUTED, WIDTH, Drawing
from farm.render.html.looks import Looks
from farm.render.html.panels import Panel
from farm.render.html.readings import extents_of, readings_at, tip_lines
from farm.text.words import shortened, spell_point

_PITCH = 12
_LONGEST_LABEL = 22
_ROOM_FOR_VALUE = 48
_WIDEST_SPAN = 8  # beyond it, one scale would leave the small shapes no length to compare


def draw_bars(drawing: Drawing, section: Section, panel: Panel, metric: Metric, looks: Looks) -> None:
    readings = [readings_at(point, metric) for point in panel.points]
    shapes = [{name: point.params[name] for name in panel.along if name in point.params} for point in panel.points]
    labels = [_wrapped([spell_point({name: value}) for name, value in shape.items()]) for shape in shapes]
    longest = [max([0, *extents_of([at_point])]) for at_point in readings]
    is_scaled_apart = not metric.is_rate and max(longest) > _WIDEST_SPAN * min(filter(None, longest), default=0) > 0
    left = MARGIN + 8 + LETTER * max((len(line) for label in labels for line in label), default=0)
    room = WIDTH - MARGIN - _ROOM_FOR_VALUE - left
    drawing.height += 10
    for point, shape, label, at_point, own in zip(panel.points, shapes, labels, readings, longest, strict=True):
        top, rivals = drawing.height, [rival for rival in looks if rival in at_point]
        drawing.height += _PITCH * max(len(rivals), len(label)) + 12
        middle = (top + drawing.height) / 2
        drawing.stroke(f"M{MARGIN} {top}H{WIDTH - MARGIN}", GRID)
        for index, line in enumerate(label):
            drawing.text(left - 8, middle + _PITCH * (index + 0.8 - len(label) / 2), line, INK, "end")
        pixels = room / ((own if is_scaled_apart else max(longest)) or 1)
        winners = section.best(point, metric)
        best = {rival for line in point.lines.values() for rival, row in line.items() if id(row) in winners}
        for index, rival in enumerate(rivals):
            reading, y = at_point[rival], middle + _PITCH * (index + 0.5 - len(rivals) / 2)
            if reading.value is None:
                words = shortened(f"{looks[rival].name}: {reading.words}", 50)
                drawing.text(left, y + 3.5, words, BAD if reading.is_failure else MUTED, size=10)
                continue
            end = left + max(reading.value * pixels, 1)
            drawing.fill(f"M{left:.1f} {y - 5}H{end:.1f}v10H{left:.1f}z", looks[rival], 0.9)
            if reading.band:
                start, stop = (left + max(edge, 0) * pixels for edge in reading.band)
                drawing.stroke(f"M{start:.1f} {y}H{stop:.1f}", INK, 1.5, of=looks[rival])
                end = max(end, stop)
            drawing.text(
                end + 4, y + 3.5, reading.words, INK if rival in best else MUTED, size=10, is_bold=rival in best
            )
        drawing.tip(
            MARGIN, top, WIDTH - MARGIN, drawing.height, [spell_point(shape), *tip_lines(at_point, metric, looks)]
        )
    if is_scaled_apart:
        drawing.remark("Each group is scaled to its longest bar.")


def _wrapped(words: list[str]) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + len(word) < _LONGEST_LABEL:
            lines[-1] += f" {word}"
        else:
            lines.append(shortened(word, _LONGEST_LABEL))
    return lines
