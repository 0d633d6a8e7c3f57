"""Whether times changed: the ratio of two medians, its interval, and the verdict."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from farm.statistics import median_interval

Numbers = NDArray[np.float64]

_FEWEST_SAMPLES = 3
UNKNOWN_NOISE = 0.1  # for fewer, whose spread says nothing
_LEAST_US = 1e-3


@dataclass(frozen=True)
class Limits:
    threshold: float  # the smallest change that counts
    drift: float  # how far the same code's time may move between two runs
    drift_us: float  # the same for short kernels, where it is more
    accepts_removed: bool = False  # cases that only the base has


@dataclass(frozen=True)
class Medians:
    """Each row's median, and how far under and over it the true one may be, as logarithms of ratios."""

    us: Numbers
    under: Numbers
    over: Numbers

    def take(self, rows: list[int]) -> "Medians":
        return Medians(self.us[rows], self.under[rows], self.over[rows])


@dataclass(frozen=True)
class Ratios:
    ratio: Numbers
    low: Numbers
    high: Numbers
    verdict: NDArray[np.str_]


def medians_of(table: pa.Table) -> Medians:
    """From the samples. A row without any has its `median_us`, known only roughly."""
    samples = table["samples_us"].combine_chunks()
    values, offsets = _numbers(samples.values), np.array(samples.offsets.to_pylist())
    counts = np.diff(offsets)
    middle = np.array(table["median_us"].to_pylist(), dtype=np.float64)
    low, high = middle * np.exp(-UNKNOWN_NOISE), middle * np.exp(UNKNOWN_NOISE)
    for count in np.unique(counts[counts > 0]).tolist():
        rows = np.flatnonzero(counts == count)
        ordered = np.sort(values[offsets[rows, None] + np.arange(count)])
        is_sound = np.isfinite(ordered).all(axis=1)
        rows, ordered = rows[is_sound], ordered[is_sound]
        first, last = (int(rank) for rank in median_interval(range(count)))
        margin = np.exp(UNKNOWN_NOISE) if count < _FEWEST_SAMPLES else 1.0
        middle[rows] = (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2
        low[rows], high[rows] = ordered[:, first] / margin, ordered[:, last] * margin
    low, middle, high = (np.maximum(times, _LEAST_US) for times in (low, middle, high))
    return Medians(middle, np.log(middle / low), np.log(high / middle))


def judge(base: Medians, new: Medians, limits: Limits) -> Ratios:
    """Slower or faster if the whole interval is past the threshold; same if the samples keep the change within it."""
    change, threshold = np.log(new.us / base.us), np.log1p(limits.threshold)
    short_drift = np.log1p(limits.drift_us / np.minimum(base.us, new.us))
    drift = np.maximum(np.log1p(limits.drift), short_drift)
    # Both medians are taken at their worst, so that among thousands of noisy cases none is confirmed by chance.
    low = change - np.hypot(new.under + base.over, drift)
    high = change + np.hypot(new.over + base.under, drift)
    farthest = np.maximum(change + np.hypot(new.over, base.under), np.hypot(new.under, base.over) - change)
    is_same = farthest <= np.hypot(threshold, short_drift)
    verdict = np.select([low > threshold, high < -threshold, is_same], ["slower", "faster", "same"], "inconclusive")
    return Ratios(np.exp(change), np.exp(low), np.exp(high), verdict)


def _numbers(array: pa.Array) -> Numbers:
    """Without `to_numpy` where that can be done, since it imports pandas."""
    if array.null_count or not len(array):
        return array.to_numpy(zero_copy_only=False)
    return np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset)
