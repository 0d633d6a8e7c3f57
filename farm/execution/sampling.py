"""How many samples a case gets."""

from farm.execution.attempt import Attempt
from farm.records import Measure
from farm.statistics import TICK_US, is_median_within, quantile, samples_lacking

ROUND_S = 0.05  # short, so that rivals see the same heat and clock

_FEWEST_FOR_INTERVAL = 10
_FIRST_ROUND, _LATER_ROUND = 10, 30
_LATER_ROUND_US = 6000  # of samples, which repay the round's own cost
_COMPANY_ROUND = 2  # for a case that is known well enough, and goes on only because its rivals do
_CLEAR_LOSS = 1.1
_NOISY = 4  # times the precision asked


def next_round(attempt: Attempt, measure: Measure) -> int:
    """The most samples that it may hold."""
    if not attempt.rounds:
        wanted = _FIRST_ROUND
    elif _is_precise(attempt, measure):
        wanted = _COMPANY_ROUND
    else:
        samples = attempt.samples_us
        lacking = max(samples_lacking(samples, measure.precision), measure.min_samples - len(samples), _FIRST_ROUND)
        wanted = min(max(int(_LATER_ROUND_US / max(samples[-1], TICK_US)), _FIRST_ROUND // 2), lacking, _LATER_ROUND)
    return min(wanted, measure.max_samples - len(attempt.samples_us))


def is_settled(attempt: Attempt, measure: Measure) -> bool:
    """It takes two rounds to have come both before and after a rival."""
    return len(attempt.rounds) >= 2 and _is_precise(attempt, measure)


def _is_precise(attempt: Attempt, measure: Measure) -> bool:
    samples = attempt.samples_us
    has_enough = len(samples) >= max(measure.min_samples, _FEWEST_FOR_INTERVAL)
    return has_enough and is_median_within(samples, measure.precision) and not _has_moved(attempt, measure)


def _has_moved(attempt: Attempt, measure: Measure) -> bool:
    """A short last round cannot widen the interval, even if it shows that the rounds before it were disturbed."""
    median = quantile(sorted(attempt.samples_us), 0.5)
    nearest = min((abs(sample - median) for sample in attempt.rounds[-1].samples_us), default=0)
    return nearest > _NOISY * max(measure.precision * median, TICK_US)


def may_go_on(attempt: Attempt, rivals: list[Attempt], measure: Measure) -> bool:
    return not (_is_clear_loser(attempt, rivals, measure) or is_at_limit(attempt, measure))


def _is_clear_loser(attempt: Attempt, rivals: list[Attempt], measure: Measure) -> bool:
    """A tuning candidate whose best sample is well behind another's median."""
    case = attempt.case
    if not case.is_tuned or len(attempt.samples_us) < measure.min_samples:
        return False
    own = (one for one in rivals if (one.case.provider, one.case.variant) == (case.provider, case.variant))
    return min(attempt.samples_us) > _CLEAR_LOSS * min(one.median_us for one in own if one.case.is_tuned)


def is_at_limit(attempt: Attempt, measure: Measure) -> bool:
    samples = attempt.samples_us
    # A case that has a sample is not made to time out for the sake of more.
    if len(samples) >= measure.max_samples or attempt.spent_s + 2 * samples[-1] / 1e6 > 0.8 * measure.timeout:
        return True
    return len(samples) >= measure.min_samples and max(sum(samples), sum(attempt.host_us)) / 1e6 >= measure.max_time


def is_noisy(samples_us: list[float], measure: Measure) -> bool:
    return not is_median_within(samples_us, _NOISY * max(measure.precision, Measure().precision), _NOISY * TICK_US)
