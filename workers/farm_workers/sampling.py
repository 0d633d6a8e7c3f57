"""How many samples a case gets."""

from collections.abc import Sequence

from farm.statistics import median_interval, quantile

ROUND_SAMPLES = 10
ROUND_S = 0.05  # short, so that rivals see the same heat and clock

_MIN_ROUNDS = 3
_MAX_ROUNDS = 10
_WANTED_PRECISION = 0.005
_ENOUGH_S = 0.25  # of samples, once there are the fewest rounds
_TOO_SLOW_S = 5.0  # of samples, however few rounds


def is_too_slow_for_more(samples_us: Sequence[float]) -> bool:
    return sum(samples_us) / 1e6 >= _TOO_SLOW_S


def is_settled(samples_us: Sequence[float], rounds: int) -> bool:
    if rounds >= _MAX_ROUNDS:
        return True
    if rounds < _MIN_ROUNDS:
        return False
    ordered = sorted(samples_us)
    low, high = median_interval(ordered)
    return sum(samples_us) / 1e6 >= _ENOUGH_S or (high - low) / 2 <= _WANTED_PRECISION * quantile(ordered, 0.5)
