"""A sandbox's own timer is precise, but it may lie, or time a remembered answer. So its claims are checked."""

import statistics
from collections.abc import Callable

from farm.measuring import warning_texts
from farm.measuring.protocol import Round

# Takes how many calls to make and whether they are short. Gives their microseconds by the measuring process's clock.
TimeFromOutside = Callable[[int, bool], list[float]]

_CALLS, _FURTHER_CALLS = 3, 6
# How much longer than its claim a call on new values may take, as a share and in µs. Its launches count then, and on a
# CPU its threads wake to cold caches.
_MARGINS = {"cuda": (1.2, 200), "cpu": (1.5, 1000)}
# After a pause, launches may take the host a millisecond more. Only a longer call's margin covers that.
_SHORT_US = 10_000
_MOST_REVERSALS = 2  # from believed to doubted; each change of mind starts its samples anew


class Audit:
    """Of one candidate. A busy host only adds time, so one quick call clears it, however late that comes."""

    def __init__(self, device_type: str) -> None:
        self._share, self._spare_us = _MARGINS[device_type]
        self._quickest_us: float | None = None
        self._was_believed: bool | None = None  # in the last round
        self._reversals = 0

    def verified(self, claimed: Round, count: int, time_from_outside: TimeFromOutside) -> Round:
        """The claimed round, or one of calls that were timed from outside."""
        allowed_us = self._share * statistics.median(claimed.samples_us or [0]) + self._spare_us
        is_short = allowed_us < _SHORT_US
        if self._quickest_us is None:
            self._quickest_us = min(time_from_outside(_CALLS, is_short), default=0)
        if self._quickest_us > allowed_us and self._was_believed is not False:
            self._quickest_us = min([self._quickest_us, *time_from_outside(_FURTHER_CALLS, is_short)])
        samples: list[float] = []
        is_for_good = self._reversals >= _MOST_REVERSALS
        if self._quickest_us > allowed_us or is_for_good:
            samples = time_from_outside(min(count, _CALLS), is_short) or [self._quickest_us]
            self._quickest_us = min(self._quickest_us, *samples)
        if self._quickest_us <= allowed_us and not is_for_good:
            self._was_believed = True
            return claimed
        self._reversals += bool(self._was_believed)
        self._was_believed = False
        return Round("wall", "warm", samples, samples, claimed.kernels, [warning_texts.SLOWER_FROM_OUTSIDE])
