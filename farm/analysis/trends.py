"""One line over the runs for many cases."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from farm.analysis.history.series import Series


def relative_times(series: Sequence[Series], runs: int) -> NDArray[np.float64]:
    """For each run, the geometric mean of the cases' times, where the first is 1. NaN where none was timed.

    It is chained from each run to the next over the cases that both have, so a case that comes or goes moves nothing.
    A case keeps its last time through the runs that lack it.
    """
    steps, counts, is_timed = np.zeros(runs), np.zeros(runs), np.zeros(runs, bool)
    for one in series:
        if len(timed := one.timed):
            places = one.runs[timed]
            steps[places[1:]] += np.diff(np.log(one.us[timed]))
            counts[places[0] + 1 : places[-1] + 1] += 1
            is_timed[places] = True
    return np.where(is_timed, np.exp(np.cumsum(steps / np.maximum(counts, 1))), np.nan)
