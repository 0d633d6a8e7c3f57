"""Which commits of a line to try next. Commits are numbered from the good end."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Literal

State = Literal["good", "bad", "skipped"]


def bounds(states: Mapping[int, State]) -> tuple[int, int]:
    """The last good commit before the first bad one, and that one."""
    bad = min(number for number, state in states.items() if state == "bad")
    return max(number for number, state in states.items() if state == "good" and number < bad), bad


def to_try(states: Mapping[int, State], count: int) -> list[int]:
    """Up to `count`, spread so that they leave the shortest stretches untried, and so away from skipped commits."""
    good, bad = bounds(states)
    gaps = list(itertools.pairwise(sorted(number for number in states if good <= number <= bad)))
    shares: Counter[tuple[int, int]] = Counter()
    for _ in range(min(count, sum(end - start - 1 for start, end in gaps))):
        shares[max(gaps, key=lambda gap: (gap[1] - gap[0]) / (shares[gap] + 1))] += 1
    return sorted(
        start + (end - start) * part // (share + 1)
        for (start, end), share in shares.items()
        for part in range(1, share + 1)
    )
