"""The warnings that follow from finished samples. A row gets one only where what it seems to show is in doubt."""

import statistics
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from farm.execution import sampling
from farm.measuring import warning_texts
from farm.measuring.protocol import Ceiling
from farm.records import Measure, Result
from farm.statistics import median_interval

# A kernel that only reads or writes can beat a copy, and one on sparse or constant data can beat a product.
_BANDWIDTH_MARGIN = 1.25
_MATRIX_RATE_MARGIN = 1.4
_HOST_MARGIN = 1.25  # the profiler adds to the host's time, and more to a call of several launches
_CLEAR_LEAD = 1.03  # a smaller one is a tie, which nobody would act on
_VERY_NOISY = 1.2  # the ends of the median's interval, one over the other


def with_ceilings(result: Result, copy: Ceiling | None, product: Ceiling | None) -> Result:
    # Reads may come from a warm cache, and writes may still be in it when the call ends.
    moved = (result.bytes or 0) - copy.l2_bytes if copy else 0
    found = {
        warning_texts.ABOVE_BANDWIDTH: copy and moved > _BANDWIDTH_MARGIN * copy.rate * 1e3 * _median(result),
        warning_texts.ABOVE_MATRIX_RATE: product
        and (result.flops or 0) > _MATRIX_RATE_MARGIN * product.rate * 1e6 * _median(result),
    }
    return replace(
        _with_warnings(result, found),
        card_gbps=round(copy.rate, 1) if copy else None,
        card_tflops=round(product.rate, 2) if product else None,
    )


def with_warnings(result: Result, rivals: Sequence[Result], measure: Measure) -> Result:
    """`rivals` are the other results that were timed beside it. Where some are checked, only those can beat it."""
    contenders = [one for one in rivals if one.checked >= result.checked]
    can_win = result.checked or not any(one.checked for one in rivals)
    beaten = contenders if can_win and all(_median(one) > _median(result) for one in contenders) else []
    clearly_beaten = [one for one in beaten if _median(one) > _CLEAR_LEAD * _median(result)]
    noisy = warning_texts.NOISY_SCRIPT if result.values else warning_texts.NOISY
    found = {
        noisy: sampling.is_noisy(list(result.samples_us), measure) and _noise_matters(result, contenders),
        warning_texts.THROTTLED: any(_loses_at_one_clock(result, one) for one in clearly_beaten),
        warning_texts.WAITS_FOR_GPU: result.waits_for_gpu and _gaps_matter(result, contenders),
    }
    loses_with_host = any(_loses_with_host(result, one) for one in clearly_beaten)
    return replace(_with_warnings(result, found), loses_with_host=loses_with_host)


def _noise_matters(result: Result, rivals: Sequence[Result]) -> bool:
    """Whether its time is hardly known, or it is one of two rows between which the winner is in doubt."""
    low, high = _interval(result)
    if not rivals or high > _VERY_NOISY * low:
        return True
    best = min(rivals, key=_median)
    if _median(best) < _median(result):
        return _CLEAR_LEAD * low < _interval(best)[1]
    return any(_CLEAR_LEAD * _interval(one)[0] < high for one in rivals)


def _interval(result: Result) -> tuple[float, float]:
    return median_interval(sorted(result.samples_us))


def _loses_with_host(winner: Result, other: Result) -> bool:
    ours, theirs = (max(_median(one), one.host_us or 0) for one in (winner, other))
    return winner.timer in ("gpu", "events") and ours > _HOST_MARGIN * theirs


def _loses_at_one_clock(winner: Result, other: Result) -> bool:
    if not (other.throttled and winner.sm_clock_mhz and other.sm_clock_mhz):
        return False
    return _median(other) * other.sm_clock_mhz < _median(winner) * winner.sm_clock_mhz


def _gaps_matter(result: Result, contenders: Sequence[Result]) -> bool:
    """Whether it would win without them, or there is nothing to tell by."""
    busy_us = sum(kernel.time_us for kernel in result.kernels)
    return not contenders or busy_us < min(map(_median, contenders)) < _median(result)


def _median(result: Result) -> float:
    return statistics.median(result.samples_us)


def _with_warnings(result: Result, found: Mapping[str, object]) -> Result:
    return replace(result, warnings=(*result.warnings, *(warning for warning, holds in found.items() if holds)))
