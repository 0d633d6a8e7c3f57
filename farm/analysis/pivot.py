"""Sorts rows into sections and points, so that only true rivals meet and no row hides another."""

from collections.abc import Mapping, Sequence
from typing import Any

from farm.analysis.script_plots import ScriptPlot
from farm.analysis.sections import Point, Section, Setting, origins_of
from farm.analysis.tuning import tier
from farm.analysis.wrong import WrongAnswers
from farm.records import UNTUNED, parsed
from farm.results.columns import Row, config_of, grouped_timer

Plots = Mapping[str | None, Mapping[str, ScriptPlot]]  # by file and benchmark


class Pivot:
    """Takes rows one at a time. With `most_lines`, it needs bounded memory."""

    def __init__(self, wrong: WrongAnswers, most_lines: float = float("inf")) -> None:
        self.left_out = 0
        self._wrong = wrong  # of all the rows, before the first is added
        self._room = most_lines
        self._points: dict[tuple[Any, ...], dict[str, list[Point]]] = {}

    def add(self, row: Row, file: str | None = None) -> None:
        key = file, row["run_id"], row["benchmark"], row["mode"], row["gpu_model"]
        alike = self._points.get(key, {}).get(row["params"], [])
        if not alike and self._room <= 0:
            self.left_out += 1
            return
        setting = Setting.of(row)
        if (timer := grouped_timer(setting.timer)) != setting.timer:
            setting = setting._replace(timer=timer)
        config, rival = config_of(row), (row["provider"], row.get("variant"))
        for point in alike:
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
        if config != UNTUNED and self._wrong.bars(row, file):
            point.barred = point.barred or set()
            point.barred.add(id(row))
        elif config != UNTUNED and row["status"] == "ok":
            if point.tiers is None:  # shared, since candidates may have run on another GPU model than their final
                point.tiers = next((other.tiers for other in alike if other.tiers), {})
            point.tiers[rival] = max(tier(row), point.tiers.get(rival, (False, False)))
        if setting != point.setting:
            point.setting = point.setting.filled_from(setting)

    def sections(self, order: Sequence[str], plots: Plots | None = None) -> list[Section]:
        origins = origins_of((file, run) for file, run, *_ in self._points)
        sections = []
        for (file, run, benchmark, mode, model), points in self._points.items():
            parts = _by_setting([point for alike in points.values() for point in alike])
            wrong = self._wrong.in_table(file, run, benchmark, mode, model)
            for setting, members in parts.items():
                has_twin = sum(other.gpu == setting.gpu for other in parts) > 1
                named = setting.filled_from(Setting(model))
                plot = (plots or {}).get(file, {}).get(benchmark, ScriptPlot())
                whence = origins[file, run]
                sections.append(Section(benchmark, mode, file, whence, named, order, members, has_twin, plot, wrong))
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
