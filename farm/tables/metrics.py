"""What a cell can show of a row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from farm.tables.words import figure, times

_Row = Mapping[str, Any]


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    columns: tuple[str, ...]
    spell: Callable[[float], str]
    less_is_better: bool
    aside: Callable[[_Row], str] = lambda row: ""
    needs: str = ""  # what to say where no row has it
    averages: bool = True  # false where zero is an ordinary value
    statuses: tuple[str, ...] = ("ok",)
    is_largest_column: bool = False

    def value(self, row: _Row) -> float | None:
        if row["status"] not in self.statuses:
            return None
        if self.is_largest_column:
            return max((row[name] for name in self.columns if row.get(name) is not None), default=None)
        return row.get(self.columns[0])

    def band(self, row: _Row) -> tuple[float, float] | None:
        """The value at the 20th and the 80th percentile of the row's time, where it follows from the time."""
        value, median, fast, slow = self.value(row), row.get("median_us"), row.get("p20_us"), row.get("p80_us")
        if not (self.averages and value and median and fast and slow):
            return None
        return (fast, slow) if self.less_is_better else (value * median / slow, value * median / fast)


def _range(row: _Row) -> str:
    fast, slow = row.get("p20_us"), row.get("p80_us")
    return "" if fast is None or slow is None else f"{figure(fast)}–{figure(slow)}"


def _speedup(row: _Row) -> str:
    is_baseline = row["provider"] == row.get("baseline") and row.get("speedup") == 1
    return times(row["speedup"]) if row.get("speedup") and not is_baseline else ""


TIME = Metric("time", "median µs, 20–80% range", ("median_us", "p20_us", "p80_us"), figure, True, _range)
TIME_AND_SPEEDUP = Metric("time", "median µs", ("median_us", "speedup"), figure, True, _speedup)
SPEEDUP = Metric("speedup", "speedup", ("speedup", "baseline"), times, False, needs="a baseline that was timed")

METRICS = {
    metric.name: metric
    for metric in (
        TIME,
        SPEEDUP,
        Metric("gbps", "GB/s", ("gbps",), figure, False, needs="`bytes` in the benchmark's Inputs"),
        Metric("tflops", "TFLOP/s", ("tflops",), figure, False, needs="`flops` in the benchmark's Inputs"),
        Metric(
            "share",
            "share of the card's limit",
            ("bandwidth_share", "flops_share"),
            "{:.1%}".format,
            False,
            needs="`bytes` or `flops` in the benchmark's Inputs, and a file that has the card's limits",
            is_largest_column=True,
        ),
        Metric(
            "memory",
            "peak MiB",
            ("peak_memory_bytes",),
            lambda size: figure(size / 2**20),
            True,
            needs="a run on a GPU",
            averages=False,
        ),
        Metric(
            "error",
            "relative error",
            ("rel_error",),
            lambda error: f"{error:.1e}" if error else "0",
            True,
            needs="a reference",
            averages=False,
            statuses=("ok", "untimed", "wrong"),
        ),
    )
}
