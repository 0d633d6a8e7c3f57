"""The verdict on a script's row by what is not in its time columns: its several timed calls, and its value."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from farm.adapters.timed_calls.messages import MOST_WAYS
from farm.analysis.regression.ratios import UNKNOWN_NOISE, Limits, Medians, Ratios, judge, medians_of
from farm.analysis.regression.verdicts import VERDICTS
from farm.analysis.script_plots import is_less_better
from farm.results.columns import Row
from farm.text.words import figure, times

COLUMNS = ("calls_us", "value", "value_low", "value_high", "value_label")


@dataclass(frozen=True)
class Finding:
    verdict: str
    ratio: float  # above 1 is worse
    interval: tuple[float, float]
    notes: tuple[str, ...] = ()
    base_us: float | None = None
    new_us: float | None = None


def applies(old: Row, new: Row) -> bool:
    return new["value"] is not None or bool(old["calls_us"] or new["calls_us"])


def by_calls(old: Row, new: Row, limits: Limits) -> Finding | None:
    """The worst of the calls, each against its like. None unless both rows have as many."""
    before, after = (row["calls_us"] or [] for row in (old, new))
    if not before or len(before) != len(after):
        return None
    olds, news = _medians(before), _medians(after)
    judged = judge(olds, news, limits)
    found = [
        replace(_finding(judged, at), base_us=float(olds.us[at]), new_us=float(news.us[at]))
        for at in range(len(before))
    ]
    found = [replace(one, verdict="same") if before == after else one for one in found]
    notes = tuple(
        f"call {number} of {len(found)} is {one.verdict}: {times(one.ratio)}"
        for number, one in enumerate(found, 1)
        if one.verdict != "same"
    )
    return replace(min(found, key=lambda one: (VERDICTS.index(one.verdict), -one.ratio)), notes=notes)


def doubt_of_calls(old: Row, new: Row) -> str | None:
    before, after = (len(row["calls_us"] or []) for row in (old, new))
    if before != after:
        return "the two sides time different numbers of calls"
    return "not all of its arguments were timed" if after > MOST_WAYS and new["value"] is None else None


def by_value(old: Row, new: Row, limits: Limits) -> Finding | None:
    """None unless the label says which way is better. A value has no samples, so it is known only roughly."""
    label, values = new["value_label"] or "", (old["value"] or 0, new["value"] or 0)
    is_less = is_less_better(label) if old["value_label"] == label else None
    if is_less is None or min(values) <= 0:
        return None
    found = _finding(judge(_cost(old, is_less), _cost(new, is_less), replace(limits, drift_us=0)), 0)
    if abs(math.log(found.ratio)) <= math.log1p(limits.threshold):
        return replace(found, verdict="same")
    return replace(found, notes=(f"its value went from {figure(values[0])} to {figure(values[1])}: {label}",))


def _medians(calls_us: list[list[float]]) -> Medians:
    medians = [float(np.median(samples)) if samples else math.nan for samples in calls_us]
    return medians_of(pa.table({"samples_us": pa.array(calls_us, pa.list_(pa.float64())), "median_us": medians}))


def _cost(row: Row, is_less_better: bool) -> Medians:
    """Its band, where the script gives a wider one than a value is taken to have."""
    ends = [math.log(end / row["value"]) for end in (row["value_low"], row["value_high"]) if end and end > 0]
    margin = np.array([max([UNKNOWN_NOISE, *map(abs, ends)])])
    return Medians(np.array([row["value"] if is_less_better else 1 / row["value"]]), margin, margin)


def _finding(judged: Ratios, at: int) -> Finding:
    return Finding(str(judged.verdict[at]), float(judged.ratio[at]), (float(judged.low[at]), float(judged.high[at])))
