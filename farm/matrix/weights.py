"""A point's weight: how often it occurs. It is written like a parameter, but is no part of the case."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from farm.adapters.interface import Description
from farm.matrix.schema import Bench
from farm.matrix.text import Place
from farm.parameters import Parameter
from farm.records import canonical_json
from farm.text.words import spell_point

_RANGE = "a number from 0 up to 1e100"
_USUAL_NAME = "weight"


@dataclass(frozen=True)
class Weights:
    """Of a `[[bench]]` table."""

    place: Place
    name: str | None  # of the axis, or the key in `include`, that holds them
    default: float = 1.0

    def among(self, description: Description | None) -> Description | None:
        """As one of its parameters, so that `where`, `exclude` and `--set` can name them."""
        if description is None or self.name is None:
            return description
        return replace(description, parameters=[*description.parameters, Parameter(self.name, default="1")])

    def move(self, point: dict[str, Any], suites: Iterable[object], known: dict[object, float]) -> dict[str, Any]:
        """Puts a point's weight into `known`, for each suite. Returns its parameters."""
        params = {name: value for name, value in point.items() if name != self.name}
        weight = _valid(point.get(self.name or "", self.default), self.place, f"{self.name} must be {_RANGE}")
        for suite in suites:
            if (earlier := known.setdefault((suite, canonical_json(params)), weight)) != weight:
                raise self.place.error(
                    f"the point {spell_point(params):.200} has the weights {earlier:g} and {weight:g}. "
                    "It runs once, so name it once, with their sum"
                )
        return params


def weights_of(bench: Bench, description: Description | None) -> Weights | None:
    given, place = bench.weight, bench.place / "weight"
    named = {*bench.axis_names, *(key for entry in bench.include for key in entry)}
    declared = {one.name for one in description.parameters} if description else set()
    if isinstance(given, str):
        if given in (*declared, *bench.tune_names, "provider", "mode"):
            raise place.error(f"{given} is a part of the case; give the weights a name of their own")
        if given not in named:
            raise place.error(f"no axis and no entry of `include` is named {given!r}")
        return Weights(place, given)
    default = 1.0 if given is None else _valid(given, place, f"must be {_RANGE}, or the name of an axis")
    # A benchmark that may take a parameter called `weight` gets it.
    if (
        _USUAL_NAME in named - declared - set(bench.tune_names)
        and description
        and not description.takes_other_parameters
    ):
        return Weights(place, _USUAL_NAME, default)
    return None if given is None else Weights(place, None, default)


def _valid(weight: Any, place: Place, rule: str) -> float:
    if type(weight) not in (int, float) or not 0 <= weight <= 1e100:
        raise place.error(f"{rule}, not {weight!r}")
    return float(weight)
