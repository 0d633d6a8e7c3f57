"""Weighted points: each one's share of the total time, and what a provider or the card's ceiling would save of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from farm.analysis.sections import Run, Setting, origins_of
from farm.analysis.tuning import tier
from farm.analysis.wrong import Entrant, WrongAnswers
from farm.measuring.protocol import LAUNCHES_NOTHING
from farm.results.columns import Row, config_of, grouped_timer

COLUMNS = ("weight", "median_us", "bandwidth_share", "flops_share")

_KEPT = ("provider", "status", "checked", "reference", "baseline", "config", "finalist", "case_id", "detail", *COLUMNS)


class _Key(NamedTuple):
    """Times add up only if they share all of this. A `fwd` and a `fwd_bwd` would count the same work twice."""

    run: Run
    mode: str
    variant: str | None
    gpu_model: str | None


@dataclass
class Part:
    """A point, a benchmark or the whole. Times are multiplied by the weights."""

    benchmark: str = ""
    params: str = ""
    points: int = 0
    weight: float = 0
    time_us: float = 0
    savings_us: dict[str, float] = field(default_factory=dict)  # by provider, if it is used wherever it is faster
    best_saving_us: float = 0  # with the fastest provider at each point
    ceiling_saving_us: float | None = None
    rows: Sequence[Row] = ()  # of a point
    case_id: str = ""  # of a point's baseline


@dataclass(frozen=True)
class Total:
    title: str
    file: str | None
    points: list[Part]  # the longest first
    untimed: list[Part]  # points whose baseline has no time, so that the total lacks them
    baselines: list[str]

    @cached_property
    def whole(self) -> Part:
        return _sum(self.points)

    @cached_property
    def benchmarks(self) -> list[Part]:
        by_name: dict[str, list[Part]] = {}
        for point in self.points:
            by_name.setdefault(point.benchmark, []).append(point)
        return sorted((_sum(points, name) for name, points in by_name.items()), key=lambda part: -part.time_us)

    def share(self, time_us: float | None) -> float | None:
        return None if time_us is None or not self.whole.time_us else time_us / self.whole.time_us


class Totals:
    """Takes rows one at a time, and keeps a little of those that have a weight."""

    def __init__(self, wrong: WrongAnswers) -> None:
        self._wrong = wrong
        self._points: dict[_Key, dict[tuple[str, str], list[tuple[Setting, Row]]]] = {}

    def add(self, row: Row, file: str | None = None) -> None:
        if row.get("weight") is None:
            return
        key = _Key((file, row["run_id"]), row["mode"], row.get("variant"), row["gpu_model"])
        setting = Setting.of(row)._replace(timer=grouped_timer(row.get("timer")))
        rows = self._points.setdefault(key, {}).setdefault((row["benchmark"], row["params"]), [])
        rows.append((setting, {name: row.get(name) for name in _KEPT}))

    def found(self) -> list[Total]:
        origins, totals = origins_of(key.run for key in self._points), []
        for key, points in self._points.items():
            for setting, own in _by_setting(points).items():
                how = setting.timer and f"({setting.timer} timer, {setting.cache} cache)"
                gpu, origin = setting.gpu or key.gpu_model, origins[key.run]
                words = [
                    key.mode,
                    key.variant and f"({key.variant})",
                    gpu and f"on {gpu}",
                    how,
                    origin and f"in {origin}",
                ]
                totals.append(_total(" ".join(filter(None, words)), key, own, self._wrong))
        return totals


_Points = dict[tuple[str, str], list[Row]]  # by benchmark and parameters


def _by_setting(points: dict[tuple[str, str], list[tuple[Setting, Row]]]) -> dict[Setting, _Points]:
    """Each GPU model has a total of its own. So has each timer and cache, if some point was timed in two ways."""
    has_twins = any(
        len(timed := {(setting, row["provider"]) for setting, row in rows if setting.timer})
        > len({(setting.gpu, provider) for setting, provider in timed})
        for rows in points.values()
    )
    parts: dict[Setting, _Points] = {}
    every = [(setting, point, row) for point, rows in points.items() for setting, row in rows]
    for setting, point, row in sorted(every, key=lambda one: not one[0].timer):
        own = setting if has_twins else Setting(setting.gpu)
        home = next((other for other in parts if not own.clashes(other)), own)
        parts.setdefault(home, {}).setdefault(point, []).append(row)
    return parts


def _total(title: str, key: _Key, points: _Points, answers: WrongAnswers) -> Total:
    by_benchmark: dict[str, list[Row]] = {}
    for (benchmark, _), rows in points.items():
        by_benchmark.setdefault(benchmark, []).extend(rows)
    usual = {name: _baseline_of(rows) for name, rows in by_benchmark.items()}
    providers = {name: {row["provider"] for row in rows} for name, rows in by_benchmark.items()}
    wrong = {name: answers.in_table(*key.run, name, key.mode, key.gpu_model) for name in by_benchmark}
    is_checked = {name: any(row["checked"] or row["reference"] for row in rows) for name, rows in by_benchmark.items()}
    timed, untimed, baselines = [], [], dict[str, None]()
    for (benchmark, params), rows in points.items():
        baseline = rows[0]["baseline"] if rows[0]["baseline"] in providers[benchmark] else usual[benchmark]
        part = Part(benchmark, params, 1, rows[0]["weight"], rows=rows)
        sound = [row for row in rows if Entrant(row["provider"], key.variant, config_of(row)) not in wrong[benchmark]]
        fastest = _fastest(sound)
        # The total needs the baseline's time, even if it is wrong elsewhere.
        if base := fastest.pop(baseline, None) or _fastest(rows).get(baseline):
            may_win = {name: row for name, row in fastest.items() if row["checked"] or not is_checked[benchmark]}
            _fill(part, base, may_win)
            timed.append(part)
            baselines[baseline] = None
        elif not any(row["provider"] == baseline and row["detail"] == LAUNCHES_NOTHING for row in rows):
            untimed.append(part)
    return Total(title, key.run[0], sorted(timed, key=lambda part: -part.time_us), untimed, list(baselines))


def _baseline_of(rows: list[Row]) -> str:
    """The first provider, where there is none or a filter has left it out."""
    return next((row["provider"] for row in rows if row["provider"] == row["baseline"]), rows[0]["provider"])


def _fastest(rows: list[Row]) -> dict[str, Row]:
    """By provider. Of a tuned one, the winning config."""
    timed = sorted((row for row in rows if row["status"] == "ok" and row["median_us"]), key=lambda r: -r["median_us"])
    return {row["provider"]: row for row in sorted(timed, key=tier)}


def _fill(part: Part, base: Row, rivals: dict[str, Row]) -> None:
    part.time_us, part.case_id = part.weight * base["median_us"], base["case_id"] or ""
    part.savings_us = {name: max(part.time_us - part.weight * row["median_us"], 0) for name, row in rivals.items()}
    part.best_saving_us = max(part.savings_us.values(), default=0)
    if reached := max(base["bandwidth_share"] or 0, base["flops_share"] or 0):
        part.ceiling_saving_us = part.time_us * max(1 - reached, 0)


def _sum(parts: Iterable[Part], benchmark: str = "") -> Part:
    total = Part(benchmark)
    for part in parts:
        total.points += part.points
        total.weight += part.weight
        total.time_us += part.time_us
        total.best_saving_us += part.best_saving_us
        for name, saving in part.savings_us.items():
            total.savings_us[name] = total.savings_us.get(name, 0) + saving
        if part.ceiling_saving_us is not None:
            total.ceiling_saving_us = (total.ceiling_saving_us or 0) + part.ceiling_saving_us
    return total
