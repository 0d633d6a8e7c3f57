"""Sorts rows into sections and points, so that only true rivals meet and no row hides another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from farm.results.columns import Row, grouped_timer
from farm.results.parsing import parsed
from farm.tables.metrics import VALUE, Metric, labelled_value
from farm.tables.scripts import ScriptPlot
from farm.tables.tuning import tier
from farm.tables.words import in_order, spell_point, spell_rival

Rival = tuple[str, str | None]  # provider and variant
Plots = Mapping[str | None, Mapping[str, ScriptPlot]]  # by file and benchmark

COLUMNS = (
    *("run_id", "case_id", "benchmark", "provider", "mode", "variant", "gpu_model", "config", "params"),
    *("status", "detail", "checked", "timer", "cache", "gpu_name", "worker", "baseline", "warnings"),
)


class Setting(NamedTuple):
    """Where and how a row was timed. A row that was not timed knows little or none of it."""

    gpu: str | None = None
    timer: str | None = None
    cache: str | None = None

    @classmethod
    def of(cls, row: Row) -> "Setting":
        has_run = row["status"] == "ok" or row.get("worker")
        return cls(row.get("gpu_name") or ("CPU" if has_run else None), row.get("timer"), row.get("cache"))

    def clashes(self, other: "Setting") -> list[str]:
        return [name for name, a, b in zip(self._fields, self, other, strict=True) if a and b and a != b]

    def filled_from(self, other: "Setting") -> "Setting":
        return Setting(*(mine or theirs for mine, theirs in zip(self, other, strict=True)))


@dataclass(slots=True)
class Point:
    """The rivals at one value of the parameters."""

    params: dict[str, Any]
    setting: Setting
    lines: dict[str, dict[Rival, Row]] = field(default_factory=dict)  # by tuning config
    is_whole: bool = True
    tiers: dict[Rival, tuple[bool, bool]] | None = None  # the highest that each tuned rival's candidates reach

    def rows(self) -> list[Row]:
        return [row for line in self.lines.values() for row in line.values()]

    def is_outranked(self, rival: Rival, row: Row) -> bool:
        """True of a candidate that cannot win whatever its time, as one that missed the final."""
        return self.tiers is not None and rival in self.tiers and tier(row) < self.tiers[rival]

    def contenders(self) -> list[Row]:
        if self.tiers is None:
            return self.rows()
        return [row for line in self.lines.values() for rival, row in line.items() if not self.is_outranked(rival, row)]

    def finest(self, metric: Metric) -> dict[Rival, tuple[float, Row]]:
        """Each rival's value, at its best config."""
        found: dict[Rival, tuple[float, Row]] = {}
        for line in self.lines.values():
            for rival, row in line.items():
                value = None if row["status"] == "wrong" else metric.value(row)
                if self.tiers and self.is_outranked(rival, row):
                    continue
                if value is not None and (rival not in found or (value < found[rival][0]) == metric.less_is_better):
                    found[rival] = value, row
        return found


@dataclass
class Section:
    """One benchmark in one mode, from one run, on one GPU model, timed in one way."""

    benchmark: str
    mode: str
    file: str | None
    origin: str  # tells it from the same section of another run; empty if there is one run
    setting: Setting
    order: Sequence[str]
    points: list[Point] = field(default_factory=list)
    has_twin: bool = False  # one that differs only in its timer or cache
    plot: ScriptPlot = field(default_factory=ScriptPlot)

    @property
    def name(self) -> str:
        return f"{self.benchmark} {self.mode}"

    @property
    def place(self) -> str:
        gpu, timer, cache = self.setting
        how = f"({timer} timer, {cache} cache)" if self.has_twin and timer else ""
        return " ".join(filter(None, [gpu and f"on {gpu}", how, self.origin and f"in {self.origin}"]))

    @cached_property
    def rows(self) -> list[Row]:
        return [row for point in self.points for row in point.rows()]

    @cached_property
    def rivals(self) -> list[Rival]:
        return list(dict.fromkeys(rival for point in self.points for line in point.lines.values() for rival in line))

    @cached_property
    def parameters(self) -> list[str]:
        order = list(dict.fromkeys([*self.plot.x_names, *self.order]))
        return in_order((name for point in self.points for name in point.params), order)

    @cached_property
    def varying(self) -> list[str]:
        first = self.points[0].params
        return [name for name in self.parameters if any(p.params.get(name) != first.get(name) for p in self.points)]

    @property
    def constants(self) -> str:
        first = self.points[0].params
        return spell_point({name: first[name] for name in first if name not in self.varying}, self.order)

    @cached_property
    def is_checked(self) -> bool:
        return any(row["checked"] for row in self.rows)

    @cached_property
    def is_tuned(self) -> bool:
        return any(config != "{}" for point in self.points for config in point.lines)

    @cached_property
    def script_metric(self) -> Metric | None:
        """The value under the script's own label, if a script returned any."""
        valued = [row for row in self.rows if VALUE.value(row) is not None]
        labels = dict.fromkeys(row.get("value_label") or "" for row in valued)
        return labelled_value(", ".join(filter(None, labels)), any(map(VALUE.band, valued))) if valued else None

    def fitted(self, metric: Metric) -> Metric:
        """What the metric means here, since each script has a value of its own."""
        return (self.script_metric or metric.otherwise or metric) if metric.name == VALUE.name else metric

    def name_of(self, rival: Rival) -> str:
        provider, variant = rival
        return spell_rival(str(self.plot.line_names.get(provider) or provider), variant)

    @cached_property
    def unchecked(self) -> set[Rival]:
        """Those that were timed but never checked, where others were."""
        timed = [((row["provider"], row.get("variant")), row["checked"]) for row in self.rows if row["status"] == "ok"]
        checked = {rival for rival, is_checked in timed if is_checked}
        return {rival for rival, _ in timed if rival not in checked and self.is_checked}

    def eligible(self, point: Point, metric: Metric) -> list[tuple[float, Row]]:
        """The rows that may win, best first."""
        contenders = point.contenders() if metric.has_best else []
        rows = (row for row in contenders if row["status"] != "wrong" and (row["checked"] or not self.is_checked))
        valued = [(value, row) for row in rows if (value := metric.value(row)) is not None]
        return sorted(valued, key=lambda pair: pair[0], reverse=not metric.less_is_better)

    def best(self, point: Point, metric: Metric) -> set[int]:
        """The winning rows, by `id`. Rows that tie exactly all win. There is no contest of one."""
        ranked = self.eligible(point, metric) if point.is_whole and (len(self.rivals) > 1 or self.is_tuned) else []
        return {id(row) for value, row in ranked if value == ranked[0][0] and len(ranked) > 1}

    def legend(self, metric: Metric) -> str:
        if "speedup" not in metric.columns:
            return metric.title
        baselines = ", ".join(
            dict.fromkeys(row["baseline"] for row in self.rows if row.get("speedup") and row["baseline"])
        )
        if not baselines:
            return metric.title
        return f"{metric.title}{'' if metric.name == 'speedup' else ', speedup'} over {baselines}"


class Pivot:
    """Takes rows one at a time. With `most_lines`, it needs bounded memory."""

    def __init__(self, most_lines: float = float("inf")) -> None:
        self.left_out = 0
        self._room = most_lines
        self._points: dict[tuple[Any, ...], dict[str, list[Point]]] = {}

    def add(self, row: Row, file: str | None = None) -> None:
        key = file, row["run_id"], row["benchmark"], row["mode"], row["gpu_model"]
        twins = self._points.get(key, {}).get(row["params"], [])
        if not twins and self._room <= 0:
            self.left_out += 1
            return
        setting = Setting.of(row)
        if (timer := grouped_timer(setting.timer)) != setting.timer:
            setting = setting._replace(timer=timer)
        config, rival = row.get("config") or "{}", (row["provider"], row.get("variant"))
        for point in twins:
            if rival not in point.lines.get(config, ()) and (
                setting == point.setting or not setting.clashes(point.setting)
            ):
                break
        else:
            point = Point(parsed(row["params"]), setting)
        if config not in point.lines:
            if self._room <= 0:
                self.left_out += 1
                point.is_whole = False
                return
            if not point.lines:
                self._points.setdefault(key, {}).setdefault(row["params"], []).append(point)
            self._room -= 1
            point.lines[config] = {}
        point.lines[config][rival] = row
        if config != "{}" and row["status"] == "ok":
            if point.tiers is None:  # shared, since candidates may have run on another GPU model than their final
                point.tiers = next((twin.tiers for twin in twins if twin.tiers), {})
            point.tiers[rival] = max(tier(row), point.tiers.get(rival, (False, False)))
        if setting != point.setting:
            point.setting = point.setting.filled_from(setting)

    def sections(self, order: Sequence[str], plots: Plots | None = None) -> list[Section]:
        runs = {(file, run) for file, run, *_ in self._points}
        files = [file for file, _ in runs]
        sections = []
        for (file, run, benchmark, mode, model), points in self._points.items():
            origin = [file if len(set(files)) > 1 else None, f"run {run}" if files.count(file) > 1 else None]
            parts = _by_setting([point for twins in points.values() for point in twins])
            for setting, members in parts.items():
                has_twin = sum(other.gpu == setting.gpu for other in parts) > 1
                named = setting.filled_from(Setting(model))
                plot = (plots or {}).get(file, {}).get(benchmark, ScriptPlot())
                whence = ", ".join(filter(None, origin))
                sections.append(Section(benchmark, mode, file, whence, named, order, members, has_twin, plot))
        return sections


def _by_setting(points: list[Point]) -> dict[Setting, list[Point]]:
    """A point at which nothing was timed joins the first setting that suits it and lacks those parameters."""
    timed = dict.fromkeys(point.setting for point in points if all(point.setting))
    parts: dict[Setting, list[Point]] = {setting: [] for setting in timed}
    for setting in dict.fromkeys(point.setting for point in points):  # a script's rows may know only their GPU
        if setting.gpu and all(setting.clashes(other) for other in parts):
            parts[setting] = []
    taken = {(point.setting, str(point.params)) for point in points} if len(parts) > 1 else set()
    for point in points:
        home = point.setting
        if home not in timed:
            suiting = [setting for setting in parts if not setting.clashes(home)]
            home = min(suiting, key=lambda setting: (setting, str(point.params)) in taken, default=home)
            taken.add((home, str(point.params)))
        parts.setdefault(home, []).append(point)
    return {setting: members for setting, members in parts.items() if members}
