"""The order of a run's parameters, and the type of each one's column."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


class ParameterTypes:
    def __init__(self, order: Iterable[str] = ()) -> None:
        self._kinds: dict[str, set[str]] = defaultdict(set)
        self._orders: dict[tuple[str, ...], None] = {tuple(order): None}  # as the tables have them

    @classmethod
    def of_columns(cls, columns: Mapping[str, str]) -> "ParameterTypes":
        types = cls(columns)
        types._kinds |= {name: {kind} for name, kind in columns.items()}
        return types

    def add(self, params: Mapping[str, Any]) -> None:
        self._orders[tuple(params)] = None
        for name, value in params.items():
            self._kinds[name].add(_kind(value))

    def update(self, other: "ParameterTypes") -> None:
        self._orders |= other._orders
        for name, kinds in other._kinds.items():
            self._kinds[name] |= kinds

    def columns(self) -> dict[str, Any]:
        return {name: _column_type(self._kinds[name] - {"NoneType"}) for name in _merged(self._orders)}


def kinds_of(params: Mapping[str, Any]) -> list[tuple[str, str]]:
    """All of a point that the columns depend on."""
    return [(name, _kind(value)) for name, value in params.items()]


def _merged(orders: Iterable[Sequence[str]]) -> list[str]:
    """One order that keeps each of these. Where they contradict each other, the earlier wins."""
    merged, left = [], [order for order in orders if order]
    while left:
        heads = (order[0] for order in left if not any(order[0] in other[1:] for other in left))
        merged.append(next(heads, left[0][0]))
        left = [rest for order in left if (rest := [name for name in order if name != merged[-1]])]
    return merged


def _kind(value: Any) -> str:
    if type(value) is int and abs(value) > 2**53:  # too large for a float column
        return "int64" if abs(value) < 2**63 else "huge"
    return type(value).__name__


def _column_type(kinds: set[str]) -> str:
    for name, others in (("str", ()), ("bool", ()), ("int", ("int64",)), ("float", ("int",))):
        if kinds <= {name, *others}:
            return name
    return "json"
