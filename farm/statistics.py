"""Order statistics of a few samples."""

import math
from collections.abc import Sequence

TICK_US = 0.032  # of the GPU's clock for timestamps


def quantile(ordered: Sequence[float], share: float) -> float:
    """Interpolates linearly, as numpy does."""
    position = share * (len(ordered) - 1)
    below = int(position)
    above = min(below + 1, len(ordered) - 1)
    return ordered[below] + (ordered[above] - ordered[below]) * (position - below)


def median_interval(ordered: Sequence[float]) -> tuple[float, float]:
    """Holds the true median about 95 times in 100, whatever the distribution."""
    rank = max(0, math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))))
    return ordered[rank], ordered[-1 - rank]


def is_median_within(samples_us: Sequence[float], share: float, floor_us: float = TICK_US) -> bool:
    """Whether its interval is within this share of it, or within the floor."""
    return _excess(samples_us, share, floor_us) <= 1


def samples_lacking(samples_us: Sequence[float], share: float) -> int:
    """About how many more would bring the median's interval within this share of it.

    An interval narrows with the root of their number. That of a few is wider than 95%, so this aims lower.
    """
    return int(len(samples_us) * (0.7 * _excess(samples_us, share, TICK_US) ** 2 - 1))


def _excess(samples_us: Sequence[float], share: float, floor_us: float) -> float:
    """The interval's width, over what is allowed."""
    ordered = sorted(samples_us)
    low, high = median_interval(ordered)
    return (high - low) / 2 / max(share * quantile(ordered, 0.5), 1.01 * floor_us)
