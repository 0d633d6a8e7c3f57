"""Which cases are measured again in all their variants.

Where its tensors lie moves a kernel by a percent or two, and each variant has tensors of its own. No number of
samples averages that out, so each pass puts them elsewhere.
"""

import math
import statistics

from farm.execution.attempt import Attempt
from farm.records import Measure
from farm.statistics import TICK_US, median_interval

_FEWEST_PASSES, _CONFIRMING_PASSES, _MOST_PASSES = 3, 5, 30
_FEELS_ITS_PLACE_US = 1000
_UNLIKE, _UNCERTAIN = 0.01, 0.02
_ERROR_ALLOWED = 0.007  # by the spread of the passes, for a difference to be called none
_CLEAR = 4  # times its margin, for any other


def in_doubt(rivals: list[Attempt], measure: Measure, is_thorough: bool) -> list[Attempt]:
    """If not `is_thorough`, it only confirms a difference."""
    by_case: dict[tuple[str, str], list[Attempt]] = {}
    for attempt in (one for one in rivals if one.case.variant):
        by_case.setdefault((attempt.case.provider, attempt.case.config), []).append(attempt)
    doubtful = []
    for alike in by_case.values():
        has_time = all(attempt.spent_s < measure.timeout / 4 for attempt in alike)
        doubtful += alike if has_time and len(alike) > 1 and _needs_another_pass(alike, is_thorough) else []
    return doubtful


def _needs_another_pass(alike: list[Attempt], is_thorough: bool) -> bool:
    passes = max(attempt.passes for attempt in alike)
    medians = [attempt.median_us for attempt in alike]
    least, gap = min(medians), max(medians) - min(medians)
    if is_thorough and passes < _FEWEST_PASSES and least < _FEELS_ITS_PLACE_US:
        return True  # one lucky place could hide a slowdown
    ends = [end for attempt in alike for end in median_interval(sorted(attempt.every_sample_us))]
    span, error = max(ends) - min(ends), _standard_error_us(alike)
    look_alike = gap <= _UNLIKE * least + TICK_US and span <= math.hypot(_UNCERTAIN * min(ends), 2 * TICK_US)
    if look_alike and (error <= _ERROR_ALLOWED * least or not is_thorough):
        return False
    if passes < _CONFIRMING_PASSES:
        return True
    is_clear = gap > max(_UNCERTAIN * least, _CLEAR * (span - gap + 3 * error))
    return is_thorough and passes < _MOST_PASSES and not is_clear


def _standard_error_us(alike: list[Attempt]) -> float:
    passes = [attempt.pass_medians_us for attempt in alike]
    return math.hypot(*(statistics.stdev(one) / math.sqrt(len(one)) for one in passes if len(one) > 1))
