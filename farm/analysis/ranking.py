"""A contest's candidates in order for each problem, and fast_p over the problems."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from farm.results.columns import Row

THRESHOLDS = (0, 1, 1.5, 2)  # of fast_p


@dataclass(frozen=True)
class Entry:
    """A candidate, over all points of its problem."""

    rows: list[Row]

    @property
    def name(self) -> str:
        return self.rows[0]["provider"]

    @property
    def failure(self) -> Row | None:
        """Its first row that was not shown to be right. Wrong ones come before those that did not run."""
        failed = [row for row in self.rows if not (row["status"] in ("ok", "untimed") and row["checked"])]
        return min(failed, key=lambda row: row["status"] != "wrong", default=None)

    @property
    def speedup(self) -> float | None:
        return self._mean("speedup")

    @property
    def median_us(self) -> float | None:
        return self._mean("median_us")

    @property
    def baseline_us(self) -> float | None:
        """As it was timed beside this candidate."""
        return self.speedup * self.median_us if self.speedup and self.median_us else None

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(one for row in self.rows for one in row["warnings"]))

    @property
    def own_share(self) -> float | None:
        shares = [row.get("own_kernel_share") for row in self.rows]
        return None if self.failure or None in shares else statistics.fmean(one or 0 for one in shares)

    @property
    def is_finalist(self) -> bool:
        return not self.failure and all(row.get("finalist") for row in self.rows)

    def _mean(self, column: str) -> float | None:
        values = [row.get(column) or 0 for row in self.rows]
        return statistics.geometric_mean(values) if all(values) and not self.failure else None


@dataclass(frozen=True)
class Ranking:
    problem: str
    baseline: Entry | None
    entries: list[Entry]  # the best first

    def beats(self, threshold: float) -> bool:
        """Whether a right candidate is more than so many times as fast as the baseline. For 0, being right will do."""
        return any(not one.failure and (not threshold or (one.speedup or 0) > threshold) for one in self.entries)


def rankings_of(rows: Iterable[Row]) -> list[Ranking]:
    problems: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        problems[row["benchmark"]][row["provider"]].append(row)
    rankings = []
    for problem, providers in problems.items():
        entries = [Entry(own) for own in providers.values()]
        baseline = next((one for one in entries if one.name == one.rows[0]["baseline"]), None)
        rankings.append(Ranking(problem, baseline, _in_order([one for one in entries if one is not baseline])))
    return rankings


def _in_order(candidates: list[Entry]) -> list[Entry]:
    """Finalists come first, since their times were taken side by side."""
    # A doubted candidate's speedup counts the baseline's launches too, which must not lift it over a faster one.
    by_time = len({row.get("timer") for one in candidates if one.median_us for row in one.rows}) > 1

    def place(one: Entry) -> tuple[bool, bool, float, float]:
        return bool(one.failure), not one.is_finalist, 0 if by_time else -(one.speedup or 0), one.median_us or math.inf

    return sorted(candidates, key=place)


def fast_p(rankings: Sequence[Ranking]) -> dict[float, float]:
    """For each threshold, the share of the problems at which some candidate beats it."""
    return {threshold: statistics.fmean(one.beats(threshold) for one in rankings) for threshold in THRESHOLDS}
