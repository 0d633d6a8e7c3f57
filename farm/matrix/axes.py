"""The axes of a `[[bench]]` table: lists, ranges and axes that advance together."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from farm.errors import unknown
from farm.matrix.text import Place
from farm.parameters import Parameter
from farm.records import canonical_json

_RANGE_KEYS = ("start", "stop", "step", "factor")


@dataclass(frozen=True)
class Range:
    """Knows its length without making its values, so that a huge one is refused at once."""

    start: Decimal
    step: Decimal
    geometric: bool
    length: int
    whole: bool

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return ((self.at(index),) for index in range(self.length))

    def at(self, index: int) -> int | float:
        value = self.start * self.step**index if self.geometric else self.start + self.step * index
        return round(value) if self.whole else float(value)

    def nearest(self, value: float) -> int:
        """The index of the value that is nearest to this."""
        exact = Decimal(str(value))
        if self.geometric:
            steps = (exact / self.start).ln() / self.step.ln() if value > 0 else Decimal(0)
        else:
            steps = (exact - self.start) / self.step
        return min(max(round(steps), 0), self.length - 1)


@dataclass(frozen=True)
class Axis:
    names: tuple[str, ...]
    rows: Sequence[tuple[Any, ...]] | Range  # a value for each name
    place: Place

    @property
    def length(self) -> int:
        return self.rows.length if isinstance(self.rows, Range) else len(self.rows)

    def without(self, names: Sequence[str]) -> "Axis":
        kept = [index for index, name in enumerate(self.names) if name not in names]
        if len(kept) == len(self.names):
            return self
        rows = [tuple(row[index] for index in kept) for row in self.rows] if kept else []
        return Axis(tuple(self.names[index] for index in kept), rows, self.place)

    def normalised(self, parameters: Mapping[str, Parameter]) -> "Axis":
        """With each value in its one spelling, and repeats dropped."""
        spell = [parameters[name].normalise for name in self.names]
        with self.place.blamed():
            rows = [tuple([one(value) for one, value in zip(spell, row, strict=True)]) for row in self.rows]
        if not isinstance(self.rows, Range):  # expanding drops a range's repeats at no cost in memory
            rows = list({canonical_json(row): row for row in rows}.values())
        return Axis(self.names, rows, self.place)


def parse_axis(key: str, value: Any, place: Place) -> Axis:
    names = tuple(name.strip() for name in key.split(","))
    if not all(name.isidentifier() for name in names):
        raise place.error("an axis is named after a parameter, or after several with commas between them")
    if value == []:
        raise place.error("this axis has no values, so there would be no cases")
    if len(names) == 1:
        if isinstance(value, dict):
            return Axis(names, _parse_range(value, place), place)
        return Axis(names, [(item,) for item in (value if isinstance(value, list) else [value])], place)
    is_one_row = not isinstance(value, list) or not any(isinstance(item, list) for item in value)
    rows = [value] if is_one_row else value
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise place.error(f"entry {number} is {row!r}, but each needs {len(names)} values: [{', '.join(names)}]")
    return Axis(names, [tuple(row) for row in rows], place)


def _parse_range(table: dict[str, Any], place: Place) -> Range:
    for key, value in table.items():
        if key not in _RANGE_KEYS:
            raise (place / key).error(unknown("key of a range", key, _RANGE_KEYS))
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
            raise (place / key).error(f"must be a number, not {value!r}")
    if "start" not in table or "stop" not in table or ("step" in table and "factor" in table):
        raise place.error("a range has start and stop, and either step or factor")
    # In decimal, steps of 0.1 land on 0.3 and on the stop.
    start, stop, step = (Decimal(str(v)) for v in (table["start"], table["stop"], table.get("step", 1)))
    if "factor" in table:
        step = Decimal(str(table["factor"]))
        if min(start, stop, step) <= 0 or step == 1:
            raise place.error("with a factor, start, stop and factor must be above 0, and factor cannot be 1")
        steps = (stop / start).ln() / step.ln() + Decimal("1e-15")
    elif step == 0:
        raise (place / "step").error("cannot be 0")
    else:
        steps = (stop - start) / step
    if steps < 0:
        raise place.error(f"this range leads from {table['start']} away from {table['stop']}, so it has no values")
    whole = isinstance(table["start"], int) and isinstance(table.get("step", 1), int)
    whole &= "factor" not in table or (isinstance(table["stop"], int) and min(start, stop) >= 1)
    return Range(start, step, "factor" in table, math.floor(steps) + 1, whole)
