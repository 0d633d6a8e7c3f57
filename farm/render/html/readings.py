"""What a plot shows of each rival at a point."""

from typing import NamedTuple

from farm.analysis.metrics import Metric
from farm.analysis.sections import Point, Rival
from farm.records import RETRIED
from farm.render.html.looks import Looks
from farm.text.escaping import plain
from farm.text.words import spell_config


class Reading(NamedTuple):
    value: float | None
    band: tuple[float, float] | None
    words: str  # the value, or the status
    config: str = ""

    @property
    def is_failure(self) -> bool:
        return self.value is None and self.words in RETRIED


Readings = dict[Rival, Reading]


def readings_at(point: Point, metric: Metric) -> Readings:
    """At each rival's best config."""
    finest = point.finest(metric)
    return {
        rival: Reading(None, None, "-" if row["status"] == "ok" else row["status"])
        for line in point.lines.values()
        for rival, row in line.items()
        if rival not in finest
    } | {
        rival: Reading(value, metric.band(row), metric.spell(value), spell_config(row["config"]))
        for rival, (value, row) in finest.items()
    }


def extents_of(readings: list[Readings]) -> list[float]:
    """All that an axis has to hold: the values, and the edges of their bands."""
    found = [reading for at_point in readings for reading in at_point.values()]
    return [extent for one in found if one.value is not None for extent in (one.value, *(one.band or ()))]


def tip_lines(readings: Readings, metric: Metric, looks: Looks) -> list[str]:
    """The best first."""
    sign = 1 if metric.less_is_better else -1
    ranked = sorted(readings.items(), key=lambda pair: (pair[1].value is None, sign * (pair[1].value or 0)))
    lines = (
        (f"{looks[rival].name}:", one.words, "" if one.value is None else metric.after_value, one.config)
        for rival, one in ranked
    )
    return [plain(" ".join(filter(None, words))) for words in lines]
