"""`farm best --most`: the few configs that together lose least over all shapes."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from farm.analysis.best import Contest
from farm.results.columns import Row

_SHARED = ("benchmark", "provider", "mode", "variant", "gpu_name")
_NOT_TIMED = 1e3  # as a logarithm of the loss, so that serving every shape comes first
_MOST_STEPS, _STEPS_FOR_A_CALL = 10**9, 20_000  # about a second of numpy


@dataclass(frozen=True)
class Compromise:
    """Of one provider and mode, on one GPU model."""

    configs: int
    losses: list[tuple[float, Row]]  # each shape's time over its winner's, the worst first
    unserved: int  # shapes that have a winner, but where none of the configs was timed

    @property
    def mean_loss(self) -> float:
        return statistics.geometric_mean(loss for loss, _ in self.losses)


def with_few_configs(contests: Sequence[Contest], most: int) -> tuple[list[Contest], list[Compromise]]:
    """Each shape's winner becomes the best there of the configs that are chosen."""
    together: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index, contest in enumerate(contests):
        if contest.has_winner:
            together[tuple(contest.row[name] for name in _SHARED)].append(index)
    narrowed, compromises = list(contests), []
    for indices in together.values():
        chosen, losses = _chosen([contests[index] for index in indices], most), []
        for index in indices:
            contest = contests[index]
            own = [row for row in contest.sound if row["config"] in chosen]
            if row := min(own, key=lambda one: (_loss(one, contest), one is not contest.row), default=None):
                narrowed[index] = replace(contest, row=row | {"default_us": contest.row["default_us"]})
                losses.append((_loss(row, contest), row))
            else:
                narrowed[index] = replace(contest, has_winner=False)
        used = len({row["config"] for _, row in losses})
        compromises.append(Compromise(used, sorted(losses, key=lambda one: -one[0]), len(indices) - len(losses)))
    return narrowed, compromises


def _loss(row: Row, contest: Contest) -> float:
    """A first timing that is under the winner's time in the final was lucky."""
    return max(1.0, row["median_us"] / contest.row["median_us"]) if contest.row["median_us"] else 1.0


def _chosen(contests: list[Contest], most: int) -> set[str]:
    winners = dict.fromkeys(contest.row["config"] for contest in contests)
    if len(winners) <= most:
        return set(winners)
    every = winners | dict.fromkeys(row["config"] for contest in contests for row in contest.sound)
    places = {config: place for place, config in enumerate(every)}
    costs = np.full((len(places), len(contests)), _NOT_TIMED)
    for shape, contest in enumerate(contests):
        for row in contest.sound:
            costs[places[row["config"]], shape] = math.log(_loss(row, contest))
    best = _least_costly(costs, most)
    return {config for config, place in places.items() if place in best}


def _least_costly(costs: np.ndarray, most: int) -> set[int]:
    """Rows whose least values in each column have the least sum: exactly for few, else until no exchange gains."""

    def best_beside(others: Sequence[int]) -> tuple[float, int]:
        sums = np.minimum(costs, costs[list(others)].min(axis=0, initial=np.inf)).sum(axis=1)
        return float(sums.min()), int(sums.argmin())

    if math.comb(len(costs), most - 1) * (costs.size + _STEPS_FOR_A_CALL) <= _MOST_STEPS:
        others = min(itertools.combinations(range(len(costs)), most - 1), key=best_beside)
        return {*others, best_beside(others)[1]}
    chosen: list[int] = []
    for _ in range(most):
        total, found = best_beside(chosen)
        chosen.append(found)
    unchanged = 0
    while unchanged < most:
        after, found = best_beside(chosen[1:])
        gains = after < total - 1e-12
        chosen, total, unchanged = (
            [*chosen[1:], found if gains else chosen[0]],
            min(total, after),
            0 if gains else unchanged + 1,
        )
    return set(chosen)
