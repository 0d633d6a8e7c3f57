"""What a cell can show of a row."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from farm.analysis.script_plots import is_less_better
from farm.results.columns import is_bound_by_launches
from farm.text.words import figure, times

_Row = Mapping[str, Any]


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    title: str
    columns: tuple[str, ...]
    spell: Callable[[float], str]
    less_is_better: bool
    aside: Callable[[_Row], str] = lambda row: ""
    needs: str = ""  # what to say where no row has it
    averages: bool = True  # false where zero is an ordinary value
    statuses: tuple[str, ...] = ("ok",)
    is_largest_column: bool = False
    is_rate: bool = False  # it climbs to a ceiling, so it is read on one linear scale
    unit: float = 1  # what 1 on an axis stands for
    after_value: str = ""  # its unit, where a value stands alone
    has_best: bool = True  # false where nothing says which way is better
    otherwise: "Metric | None" = None  # takes its place in a section that lacks it

    def value(self, row: _Row) -> float | None:
        if row["status"] not in self.statuses:
            return None
        if self.is_largest_column:
            return max([value for value in map(row.get, self.columns) if value is not None], default=None)
        return row.get(self.columns[0])

    def band(self, row: _Row) -> tuple[float, float] | None:
        """The value at the 20th and the 80th percentile of the row's time, or the band that a script gave."""
        if self.name == VALUE.name:
            return _ends(row)
        value, median, fast, slow = self.value(row), row.get("median_us"), row.get("p20_us"), row.get("p80_us")
        if not (self.averages and value and median and fast and slow):
            return None
        return (fast, slow) if self.less_is_better else (value * median / slow, value * median / fast)


def _range(row: _Row) -> str:
    fast, slow = row.get("p20_us"), row.get("p80_us")
    return "" if fast is None or slow is None else f"{figure(fast)}–{figure(slow)}"


def _ends(row: _Row) -> tuple[float, float] | None:
    """Scripts give them in either order, since the least time is the highest rate."""
    low, high = row.get("value_low"), row.get("value_high")
    return None if low is None or high is None else (min(low, high), max(low, high))


def _value_range(row: _Row) -> str:
    ends = _ends(row)
    return "" if ends is None else (" to " if ends[0] < 0 else "–").join(map(figure, ends))


def _spread(row: _Row) -> str:
    median, fast, slow = row["median_us"], row.get("p20_us"), row.get("p80_us")
    if not median or fast is None or slow is None:
        return ""
    return f"±{math.ceil(round(100 * max(median - fast, slow - median) / median, 6))}%"


def _speedup(row: _Row) -> str:
    is_baseline = row["provider"] == row.get("baseline") and row.get("speedup") == 1
    return times(row["speedup"]) if row.get("speedup") and not is_baseline else ""


TIME = Metric(
    "time", "Time", "median µs, 20–80% range", ("median_us", "p20_us", "p80_us"), figure, True, _range, after_value="µs"
)
TIME_IN_BRIEF = replace(TIME, title="median µs ± the 20–80% range", aside=_spread)
TIME_AND_SPEEDUP = Metric("time", "Time", "median µs", ("median_us", "speedup"), figure, True, _speedup)
WITH_LAUNCHES = Metric(
    "time",
    "Time",
    "median µs on the GPU, and (with launches) where that is much more",
    ("median_us", "with_launches_us"),
    figure,
    True,
    lambda row: f"({figure(row['with_launches_us'])})" if is_bound_by_launches(row) else "",
)
SPEEDUP = Metric(
    "speedup", "Speedup", "speedup", ("speedup", "baseline"), times, False, needs="a baseline that was timed"
)
VALUE = Metric(
    "value",
    "Value",
    "value",
    ("value", "value_low", "value_high", "value_label"),
    figure,
    False,
    _value_range,
    needs="a perf_report script",
)

METRICS = {
    metric.name: metric
    for metric in (
        TIME,
        SPEEDUP,
        Metric(
            "gbps",
            "GB/s",
            "GB/s",
            ("gbps",),
            figure,
            False,
            needs="`bytes` in the benchmark's Inputs",
            is_rate=True,
            after_value="GB/s",
        ),
        Metric(
            "tflops",
            "TFLOP/s",
            "TFLOP/s",
            ("tflops",),
            figure,
            False,
            needs="`flops` in the benchmark's Inputs",
            after_value="TFLOP/s",
            is_rate=True,
        ),
        Metric(
            "share",
            "% of ceiling",
            "% of the card's ceiling",
            ("bandwidth_share", "flops_share"),
            "{:.1%}".format,
            False,
            needs="`bytes` or `flops` in the benchmark's Inputs, and a file that has the card's ceilings",
            is_largest_column=True,
            is_rate=True,
            unit=0.01,
            after_value="of the ceiling",
        ),
        Metric(
            "memory",
            "Memory",
            "peak MiB",
            ("peak_memory_bytes",),
            lambda size: figure(size / 2**20),
            True,
            needs="a run on a GPU",
            unit=2**20,
            after_value="MiB",
            averages=False,
        ),
        Metric(
            "error",
            "Error",
            "relative error",
            ("rel_error",),
            lambda error: f"{error:.1e}" if error else "0",
            True,
            needs="a reference",
            after_value="relative error",
            averages=False,
            statuses=("ok", "untimed", "wrong"),
        ),
        VALUE,
    )
}


def value_or(usual: Metric) -> Metric:
    """A script's own value where there is one."""
    return replace(VALUE, columns=(*usual.columns, *VALUE.columns), otherwise=usual)


def labelled_value(label: str, has_band: bool) -> Metric:
    is_less = is_less_better(label)
    return replace(
        VALUE,
        label=label or VALUE.label,
        title=(label or VALUE.title) + ", low–high" * has_band,
        after_value=label,
        less_is_better=bool(is_less),
        has_best=is_less is not None,
        averages=is_less is not None,
        is_rate=is_less is False,
    )
