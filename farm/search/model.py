"""Predicts which untried configs are fast, by a Gaussian process. On recorded spaces it beat forests of trees."""

import itertools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from threadpoolctl import threadpool_limits

from farm.records import canonical_json, parsed
from farm.search.evidence import Times, ranked

_KERNEL = Matern(length_scale=1.0, nu=1.5)  # each feature spans 1
_NOISE = 0.01  # of the merits' variance
_BOLDNESS = 2.0  # the standard deviations by which a pick hopes to beat its prediction, on average
_DARING = 5  # as an exponent of the risk of failing, so that only a high one counts
_BETWEEN_SHAPES = 0.5  # as a length, which makes them correlate by about two thirds
_MOST_OWN, _MOST_OF_A_NEIGHBOUR = 600, 150  # rows, since fitting takes their cube
_MOST_CATEGORIES = 64


def most_promising(
    pool: Sequence[str], own: Times, neighbours: Sequence[Times], count: int, rng: random.Random
) -> list[str]:
    known = [_thinned(own, _MOST_OWN, rng), *(_thinned(one, _MOST_OF_A_NEIGHBOUR, rng) for one in neighbours)]
    if len(pool) <= count or not any(map(ranked, known)):
        return rng.sample(pool, min(count, len(pool)))
    features, doubtful = _features([parsed(one) for one in itertools.chain(pool, *known)])
    shapes = np.repeat(range(len(known)), [len(pool) + len(known[0]), *map(len, known[1:])])
    features = np.column_stack([features, _BETWEEN_SHAPES * np.eye(len(known))[shapes]])
    merits = np.concatenate([_merits(one) for one in known])
    has_time = merits > 0
    timed, speeds = len(pool) + np.flatnonzero(has_time), merits[has_time]
    speeds = (speeds - speeds.mean()) / (speeds.std() or 1)
    count_own = len(known[0])
    past_limits = _risks_past_limits(features[: len(pool)], features[len(pool) :][:count_own], has_time[:count_own])
    with threadpool_limits(1):  # the host's other cores are compiling and timing
        for extra in doubtful:
            more = np.column_stack([features, extra])
            if _likelihood(more[timed], speeds) >= _likelihood(features[timed], speeds):
                features = more
        # Failures have a model of their own, since the fastest config is often next to one that does not fit.
        untried = features[: len(pool)]
        risks = _fitted(features[len(pool) :], 1.0 - has_time).predict(untried).clip(past_limits, 1)
        picks = _picks(untried, risks, features[timed], speeds, count, rng)
    return [pool[index] for index in picks]


def _risks_past_limits(untried: np.ndarray, tried: np.ndarray, has_time: np.ndarray) -> np.ndarray:
    """A smooth model blurs a key's sharp limit. Each failure past its last good value halves the hope."""
    failures = np.zeros(len(untried))
    if not has_time.any():
        return failures
    for values, known in zip((*untried.T, *-untried.T), (*tried.T, *-tried.T), strict=True):
        past = np.sort(known[known > known[has_time].max()])
        failures = np.maximum(failures, np.searchsorted(past, values, "right"))
    return 1 - 0.5**failures


def _fitted(tried: np.ndarray, merits: np.ndarray) -> GaussianProcessRegressor:
    return GaussianProcessRegressor(_KERNEL, alpha=_NOISE, optimizer=None).fit(tried, merits)


def _likelihood(tried: np.ndarray, merits: np.ndarray) -> float:
    """As a logarithm, less a constant, at the amplitude that suits these features best."""
    process = _fitted(tried, merits)
    return -len(merits) / 2 * np.log(max(merits @ process.alpha_, 1e-12)) - np.log(process.L_.diagonal()).sum()


def _picks(
    untried: np.ndarray, risks: np.ndarray, tried: np.ndarray, merits: np.ndarray, count: int, rng: random.Random
) -> list[int]:
    """Each pick takes the doubt from those around it, so that a generation tries several guesses."""
    process = _fitted(tried, merits)
    likeness = _KERNEL(untried, tried)
    predicted, explained = likeness @ process.alpha_, solve_triangular(process.L_, likeness.T, lower=True)
    variance, picks, learned = 1 - np.square(explained).sum(axis=0), list[int](), np.zeros((count, len(untried)))
    for turn in range(count):
        hope = predicted + rng.expovariate(1 / _BOLDNESS) * np.sqrt(variance.clip(0))
        hope -= risks**_DARING * (hope - merits.min())
        hope[picks] = -np.inf
        picks.append(pick := int(hope.argmax()))
        covariance = (
            _KERNEL(untried, untried[[pick]])[:, 0] - explained[:, pick] @ explained - learned[:, pick] @ learned
        )
        learned[turn] = covariance / np.sqrt(max(variance[pick], 0) + _NOISE)
        variance -= np.square(learned[turn])
    return picks


def _thinned(times: Times, most: int, rng: random.Random) -> Times:
    if len(times) <= most:
        return times
    return {config: times[config] for config in [*ranked(times)[: most // 3], *rng.sample(list(times), 2 * most // 3)]}


def _merits(times: Times) -> np.ndarray:
    """Speeds, from 1 for the best to 0 for a failure. How slow the slow ones are hardly counts."""
    best = min((time for time in times.values() if time is not None), default=1.0)
    return np.array([0.0 if time is None else best / time if time else 1.0 for time in times.values()])


def _features(configs: list[dict[str, Any]]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Sizes count by their logarithms. Hardware often favours the power of two that divides them.

    The features of that are returned apart, for each key, since they are noise where it does not.
    """
    columns, doubtful = [], []
    for name in dict.fromkeys(name for config in configs for name in config):
        values: list[Any] = [config.get(name) for config in configs]
        if not all(isinstance(value, int | float) for value in values):
            texts = np.array([canonical_json(value) for value in values])
            columns += [(texts == text) / np.sqrt(2) for text in np.unique(texts)[:_MOST_CATEGORIES]]
            continue
        numbers = np.array(values, float)
        size = np.log2(numbers) if numbers.min() > 0 else np.arcsinh(numbers)
        columns.append(_spanning_one(size))
        if numbers.min() > 0 and all(isinstance(value, int) for value in values):
            twos = np.log2(np.array([value & -value for value in values], float))
            if not np.array_equal(twos, size):
                doubtful.append(np.column_stack([_spanning_one(twos), _spanning_one(twos - size)]))
    return np.column_stack(columns), doubtful


def _spanning_one(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)
