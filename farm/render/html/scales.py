"""From values to pixels, with ticks at round numbers."""

import math
from collections.abc import Collection
from dataclasses import dataclass

_MOST_SWEPT_TICKS = 24


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    is_log: bool
    ticks: list[float]

    def share(self, value: float) -> float:
        """0 at the axis's start and 1 at its end."""
        if self.is_log:
            return math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def value_scale(values: Collection[float], log_span: float) -> Scale:
    """Logarithmic if the values span that factor. Otherwise it starts at zero, so that a small gap looks small."""
    low, high = min(values), max(values)
    if low > 0 and high / low >= log_span:
        return log_scale(low / 1.15, high * 1.15)
    return _linear_scale(min(low, 0), high * 1.04 if high > 0 else 1)


def sweep_scale(values: Collection[float], is_log: bool | None = None) -> Scale:
    """Unless told, logarithmic if that spaces the swept values more evenly. Where they are few, they are the ticks."""
    ordered = sorted(set(values))
    low, middle, high = ordered[0], ordered[len(ordered) // 2], ordered[-1]
    if low == high:
        return Scale(low - (abs(low) or 1), high + (abs(low) or 1), False, ordered)
    scale = _linear_scale(low, high)
    if low > 0 and is_log:
        scale = log_scale(low, high)
    elif low > 0 and is_log is None and high / low >= 4:
        log, even = log_scale(low, high), len(ordered) // 2 / (len(ordered) - 1)
        scale = min(scale, log, key=lambda one: abs(one.share(middle) - even))
    return scale if len(ordered) > _MOST_SWEPT_TICKS else Scale(low, high, scale.is_log, ordered)


def log_scale(low: float, high: float) -> Scale:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    ticks: list[float] = []
    for digits in ((1, 2, 5), (1, 3), (1,)):
        ticks = [tick for power in range(first, last + 1) for d in digits if low <= (tick := d * 10.0**power) <= high]
        if len(ticks) <= 7:
            break
    if len(ticks) < 2 and low < high:  # too narrow a range to hold round powers
        ticks = [tick for tick in _linear_scale(low, high).ticks if tick > 0]
    return Scale(low, high, True, ticks[:: max(1, math.ceil(len(ticks) / 7))])


def spell_tick(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}"


def _linear_scale(low: float, high: float) -> Scale:
    rough = (high - low) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(digit * power for digit in (1, 2, 5, 10, 20) if digit * power >= rough)
    return Scale(low, high, False, [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)])
