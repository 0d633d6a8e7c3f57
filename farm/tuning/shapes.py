"""How alike two shapes are."""

import math
from collections.abc import Mapping
from typing import Any

_UNLIKE = 1e4  # another dtype or layout counts for more than any size


def distance(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    """Over the names of the first. Sizes are compared by their ratio."""
    return sum(_apart(value, second.get(name)) for name, value in first.items())


def _apart(first: Any, second: Any) -> float:
    if first == second:
        return 0.0
    if isinstance(first, list | tuple) and isinstance(second, list | tuple) and len(first) == len(second):
        return sum(map(_apart, first, second))
    if type(first) not in (int, float) or type(second) not in (int, float):
        return _UNLIKE
    if first > 0 < second:
        return math.log2(first / second) ** 2
    return (math.asinh(first) - math.asinh(second)) ** 2
