"""A table's rows: a section of them, its points, and which row wins at each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

from farm.analysis.metrics import VALUE, Metric, labelled_value
from farm.analysis.script_plots import ScriptPlot
from farm.analysis.tuning import is_candidate, tier
from farm.analysis.wrong import Entrant, Spot
from farm.records import RETRIED, UNTUNED
from farm.results.columns import Row
from farm.text.words import counted, in_order, spell_config, spell_point, spell_rival, spell_value

Rival = tuple[str, str | None]  # provider and variant
Run = tuple[str | None, str | None]  # file and run id

COLUMNS = (
    *("run_id", "case_id", "benchmark", "provider", "mode", "variant", "gpu_model", "config", "params"),
    *("status", "detail", "checked", "reference", "timer", "cache", "gpu_name", "worker", "baseline", "warnings"),
)


def origins_of(runs: Iterable[Run]) -> dict[Run, str]:
    """For each, as much as tells it from the others. Empty if there is one run."""
    distinct = set(runs)
    files = Counter(file for file, _ in distinct)
    return {
        (file, run): ", ".join(filter(None, [file if len(files) > 1 else "", f"run {run}" if files[file] > 1 else ""]))
        for file, run in distinct
    }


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
    barred: set[int] | None = None  # by `id`, the rows whose config is wrong somewhere in the run
    entrants: list[Row] | None = None  # the rows that may win by any metric, once the section has found them

    def rows(self) -> list[Row]:
        return [row for line in self.lines.values() for row in line.values()]

    @property
    def has_candidates(self) -> bool:
        return bool(self.tiers or self.barred)

    def is_barred(self, row: Row) -> bool:
        return self.barred is not None and id(row) in self.barred

    def is_out(self, rival: Rival, row: Row) -> bool:
        """True of a candidate that cannot win whatever its time: it is wrong elsewhere, or it missed the final."""
        return self.is_barred(row) or (self.tiers is not None and rival in self.tiers and tier(row) < self.tiers[rival])

    def contenders(self) -> list[Row]:
        if not self.has_candidates:
            return self.rows()
        return [row for line in self.lines.values() for rival, row in line.items() if not self.is_out(rival, row)]

    def finest(self, metric: Metric) -> dict[Rival, tuple[float, Row]]:
        """Each rival's value, at its best config."""
        found: dict[Rival, tuple[float, Row]] = {}
        has_candidates = self.has_candidates
        for line in self.lines.values():
            for rival, row in line.items():
                value = None if row["status"] == "wrong" else metric.value(row)
                if has_candidates and self.is_out(rival, row):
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
    wrong_at: Mapping[Entrant, set[Spot]] = field(default_factory=dict)  # in its rows, and in those that it lacks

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

    @cached_property
    def label_names(self) -> list[str]:
        """The parameters that get a column."""
        return self.varying if len(self.points) > 1 and self.varying else self.parameters

    @cached_property
    def labels(self) -> list[list[str]]:
        """By point, their values."""
        return [[spell_value(p.params[n]) if n in p.params else "" for n in self.label_names] for p in self.points]

    @property
    def constants(self) -> str:
        first = self.points[0].params
        return spell_point({name: first[name] for name in first if name not in self.varying}, self.order)

    @cached_property
    def is_checked(self) -> bool:
        """Or is meant to be, since the benchmark has a reference."""
        return any(row["checked"] or row.get("reference") for row in self.rows)

    @cached_property
    def wrong(self) -> set[Rival]:
        """Those that are wrong somewhere, and so cannot be the best overall. A wrong config bars only itself."""
        return {(one.provider, one.variant) for one in self.wrong_at if one.config == UNTUNED}

    @cached_property
    def failures(self) -> list[str]:
        """A phrase for each rival and failing status, and one for each rival that is wrong in rows that it lacks."""
        shown: dict[tuple[Rival, str, bool], list[tuple[str, int]]] = defaultdict(list)
        unshown = {entrant: set(spots) for entrant, spots in self.wrong_at.items() if entrant[:2] in self.rivals}
        for point in self.points:
            for config, line in point.lines.items():
                for rival, row in line.items():
                    if row["status"] in RETRIED:
                        shown[rival, row["status"], is_candidate(row)].append((config, id(point)))
                    if row["status"] == "wrong":
                        unshown[Entrant.of(row)].discard(Spot.of(row))
        elsewhere: dict[tuple[Rival, bool], list[tuple[str, Spot]]] = defaultdict(list)
        for (provider, variant, config), spots in unshown.items():
            for spot in spots:
                elsewhere[(provider, variant), config != UNTUNED].append((config, spot))
        phrases = []
        for (rival, status, _), cases in shown.items():
            configs, points = {config for config, _ in cases}, {point for _, point in cases}
            where = f"{len(points):,} of {counted(len(self.points), 'point')}"
            phrases.append(f"{self._subject(rival, configs)} {status} at {where}")
        for (rival, _), others in elsewhere.items():
            configs = {config for config, _ in others}
            phrases.append(f"{self._subject(rival, configs)} wrong in {counted(len(others), 'row')} not shown here")
        return phrases

    def _subject(self, rival: Rival, configs: set[str]) -> str:
        if len(configs) > 1:
            return f"{len(configs):,} configs of {self.name_of(rival)} are"
        return " ".join(filter(None, [self.name_of(rival), *map(spell_config, configs), "is"]))

    @cached_property
    def is_tuned(self) -> bool:
        return any(config != UNTUNED for point in self.points for config in point.lines)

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
        """Those that were timed but never checked, though there is a reference."""
        timed = [((row["provider"], row.get("variant")), row["checked"]) for row in self.rows if row["status"] == "ok"]
        checked = {rival for rival, is_checked in timed if is_checked}
        return {rival for rival, _ in timed if rival not in checked and self.is_checked}

    def eligible(self, point: Point, metric: Metric) -> list[tuple[float, Row]]:
        """The rows that may win, best first."""
        if point.entrants is None:
            rows = (row for row in point.contenders() if row["status"] != "wrong")
            point.entrants = [row for row in rows if row["checked"] or not self.is_checked]
        valued = [(value, row) for row in point.entrants if (value := metric.value(row)) is not None]
        return sorted(valued, key=itemgetter(0), reverse=not metric.less_is_better) if metric.has_best else []

    def best(self, point: Point, metric: Metric) -> set[int]:
        """The winning rows, by `id`. Rows that tie exactly all win. There is no contest of one."""
        ranked = self.eligible(point, metric) if point.is_whole and (len(self.rivals) > 1 or self.is_tuned) else []
        if len(ranked) < 2:
            return set()
        (first, winner), (second, _) = ranked[:2]
        return {id(winner)} if first != second else {id(row) for value, row in ranked if value == first}

    def legend(self, metric: Metric) -> str:
        if "speedup" not in metric.columns or not self._baselines:
            return metric.title
        return f"{metric.title}{'' if metric.name == 'speedup' else ', speedup'} over {self._baselines}"

    @cached_property
    def _baselines(self) -> str:
        return ", ".join(dict.fromkeys(row["baseline"] for row in self.rows if row.get("speedup") and row["baseline"]))
