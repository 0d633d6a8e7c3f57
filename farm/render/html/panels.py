"""Splits a section's points into panels: lines along a swept parameter, or bars for a list of shapes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from farm.analysis.sections import Point, Section
from farm.text.words import spell_value

_FEWEST_ON_A_LINE = 3
_MOST_SHAPES = 10
_LARGEST = 1e100  # an axis over larger values would overflow

_Columns = dict[str, list[str]]  # by parameter, its value at each point


@dataclass(frozen=True)
class Panel:
    caption: str  # the values that tell it from the section's other panels
    along: list[str]  # the parameters that vary within it
    is_sweep: bool
    points: list[Point]


def panels_of(section: Section) -> list[Panel]:
    if panel := _as_scripted(section):
        return [panel]
    columns = {name: [spell_value(point.params.get(name)) for point in section.points] for name in section.varying}
    swept = _swept(section, columns)
    along = swept or _shape(columns)
    apart = [name for name in columns if name not in along]
    groups: dict[str, list[Point]] = defaultdict(list)
    for index, point in enumerate(section.points):
        groups[" ".join(f"{name}={columns[name][index]}" for name in apart if name in point.params)].append(point)
    if swept:
        return [
            Panel(text, along, True, sorted(group, key=lambda p: p.params[along[0]])) for text, group in groups.items()
        ]
    return [
        Panel(text, along, False, group[start : start + _MOST_SHAPES])
        for text, group in groups.items()
        for start in range(0, len(group), _MOST_SHAPES)
    ]


def _as_scripted(section: Section) -> Panel | None:
    """A script draws one plot, along its first x name. Without the metadata, that is the first that varies."""
    names = section.plot.x_names or (section.varying if section.script_metric else ())
    values = [point.params.get(names[0]) for point in section.points] if names else []
    if not values or not all(map(_is_number, values)) or len(set(values)) < len(values):
        return None
    return Panel("", [names[0]], True, sorted(section.points, key=lambda point: point.params[names[0]]))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LARGEST


def _swept(section: Section, columns: _Columns) -> list[str]:
    """The number that gives the longest lines, with those that always equal it, as in m = n = k. Empty if none does."""
    best: list[str] = []
    longest: float = _FEWEST_ON_A_LINE
    for name in columns:
        values = [point.params.get(name) for point in section.points]
        if all(map(_is_number, values)):
            alike = [other for other in columns if columns[other] == columns[name]]
            length = len(values) / _distinct(columns, [other for other in columns if other not in alike])
            if length >= longest:
                best, longest = alike, length
    return best


def _shape(columns: _Columns) -> list[str]:
    """What is left once the parameters that are crossed with the rest, such as a dtype, have panels of their own."""
    names = list(columns)
    for name in sorted(columns, key=lambda name: _distinct(columns, [name])):
        rest = [other for other in names if other != name]
        shapes = _distinct(columns, rest)
        if shapes >= _FEWEST_ON_A_LINE and _distinct(columns, names) >= 0.75 * shapes * _distinct(columns, [name]):
            names = rest
    return names


def _distinct(columns: _Columns, names: Sequence[str]) -> int:
    return len(set(zip(*(columns[name] for name in names), strict=True))) or 1
