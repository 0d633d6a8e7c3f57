"""Who is fastest in a section, by how much, and where."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from farm.analysis.metrics import TIME, Metric
from farm.analysis.sections import Rival, Section
from farm.text.words import some_of, spell_point, spell_value

LEVEL = 0.02  # a lead that another run might not repeat

_Params = dict[str, Any]


@dataclass(frozen=True)
class Lead:
    """The geometric mean of the runner-up's time over the leader's, at the points that both have."""

    leader: Rival
    runner_up: Rival
    ratio: float
    points: int

    @property
    def is_level(self) -> bool:
        return abs(math.log(self.ratio)) <= math.log1p(LEVEL)


@dataclass(frozen=True)
class Territory:
    rival: Rival | None  # None for the points that are too close to call
    points: int
    where: str


@dataclass(frozen=True)
class Standing:
    lead: Lead | None
    territories: list[Territory]  # the largest first, and the undecided last


def standing_of(section: Section, metric: Metric = TIME) -> Standing:
    contests: list[tuple[_Params, dict[Rival, float]]] = []
    for point in section.points:
        times: dict[Rival, float] = {}
        for value, row in section.eligible(point, metric):
            if value > 0:
                times.setdefault((row["provider"], row["variant"]), value if metric.less_is_better else 1 / value)
        if times:
            contests.append((point.params, times))
    wrong = section.wrong
    lead = _lead([{rival: time for rival, time in times.items() if rival not in wrong} for _, times in contests])
    if lead is None:
        return Standing(None, [])
    won: dict[Rival | None, list[_Params]] = defaultdict(list)
    for params, times in contests:
        (winner, first), *rest = times.items()
        won[None if rest and rest[0][1] <= first * (1 + LEVEL) else winner].append(params)
    everywhere = [params for params, _ in contests]
    territories = [Territory(rival, len(some), _where(some, everywhere, section)) for rival, some in won.items()]
    return Standing(lead, sorted(territories, key=lambda one: (one.rival is None, -one.points)))


def _lead(contests: list[dict[Rival, float]]) -> Lead | None:
    """Rivals meet in pairs, so that failing at the slow points flatters nobody. The leader's worst pairing is best."""
    rivals = list(dict.fromkeys(rival for times in contests for rival in times))
    logs = {rival: np.log([times.get(rival, math.nan) for times in contests]) for rival in rivals}
    worst: dict[Rival, Lead] = {}
    for rival, other in itertools.permutations(rivals, 2):
        ratios = logs[other] - logs[rival]
        if not len(ratios := ratios[~np.isnan(ratios)]):
            continue
        lead = Lead(rival, other, math.exp(ratios.mean()), len(ratios))
        if rival not in worst or lead.ratio < worst[rival].ratio:
            worst[rival] = lead
    return max(worst.values(), key=lambda lead: lead.ratio, default=None)


def _where(some: list[_Params], everywhere: list[_Params], section: Section) -> str:
    """The fewest conditions that pick out exactly these points; failing that, the first of the points."""
    if len(some) == len(everywhere):
        return "everywhere" if len(some) > 1 else ""
    taken = {name: {spell_value(params.get(name)) for params in some} for name in section.varying}
    meeting = {
        name: {index for index, params in enumerate(everywhere) if spell_value(params.get(name)) in values}
        for name, values in taken.items()
    }

    def is_exact(names: list[str]) -> bool:
        return bool(names) and len(set.intersection(*(meeting[name] for name in names))) == len(some)

    needed = list(taken)
    if not is_exact(needed):
        return some_of((spell_point({n: p[n] for n in needed if n in p}) for p in some), 1)
    for name in taken:
        if is_exact(fewer := [other for other in needed if other != name]):
            needed = fewer
    return ", ".join(_condition(name, some, everywhere) for name in needed)


def _condition(name: str, some: list[_Params], everywhere: list[_Params]) -> str:
    own, known = ([params.get(name) for params in points] for points in (some, everywhere))
    spelled = dict.fromkeys(map(spell_value, own))
    numbers = [value for value in known if isinstance(value, int | float) and not isinstance(value, bool)]
    if len(spelled) > 1 and len(numbers) == len(known):
        low, high = (pick(params[name] for params in some) for pick in (min, max))
        if {value for value in numbers if low <= value <= high} == set(own):
            if low == min(numbers):
                return f"{name} ≤ {high}"
            return f"{name} ≥ {low}" if high == max(numbers) else f"{low} ≤ {name} ≤ {high}"
    return f"{name} = {some_of(spelled, 4, ' or ')}"


def against_best_rival(
    values: Sequence[float | None], contenders: Sequence[tuple[float, int]], less_is_better: bool
) -> list[float | None]:
    """How many times as good each value is as the best contender from another column. A contender names its column."""
    if not contenders:
        return [None] * len(values)
    pick = min if less_is_better else max
    best, holder = pick(contenders)
    second = pick((value for value, column in contenders if column != holder), default=0)
    rivals = [best] * len(values)
    rivals[holder] = second
    return [
        (theirs / own if less_is_better else own / theirs) if own and own > 0 < theirs else None
        for own, theirs in zip(values, rivals, strict=True)
    ]
