"""`--set AXIS=V,V`: other values for an axis, from the command line."""

import json
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from farm.adapters.interface import Description
from farm.errors import BadInput
from farm.matrix.axes import Axis, parse_axis
from farm.matrix.schema import Bench, parse_modes
from farm.matrix.text import Place, toml_value

CASE_KEYS = ("provider", "providers", "mode", "modes")
_WORD = re.compile(r""""[^"]*"|'[^']*'|[^\s,\[\]{}=][^,\[\]{}=]*""")


@dataclass(frozen=True)
class Override:
    key: str  # as typed, so `params.mode` stays apart from `mode`
    axis: Axis
    text: str  # for the result file

    @property
    def sets_providers(self) -> bool:
        return self.key in ("provider", "providers")

    @property
    def sets_modes(self) -> bool:
        return self.key in ("mode", "modes")

    def applies_to(self, parameters: Collection[str]) -> bool:
        return self.key in CASE_KEYS or all(name in parameters for name in self.axis.names)

    def apply(self, bench: Bench) -> Bench:
        if self.key in CASE_KEYS:
            values = [str(value) for (value,) in self.axis.rows]
            if self.sets_modes:
                return replace(bench, modes=parse_modes(values, self.axis.place))
            baseline = bench.baseline if bench.baseline in values else None
            tune = {provider: axes for provider, axes in bench.tune.items() if provider in values}
            narrowed = replace(bench, providers=list(dict.fromkeys(values)), baseline=baseline, tune=tune, idle_keys=())
            kept = narrowed.tune_names
            return replace(narrowed, idle_keys=tuple(name for name in bench.tune_names if name not in kept))
        if self.is_for_tuning(bench):
            return replace(bench, tune={name: self._among(axes, adds=False) for name, axes in bench.tune.items()})
        if bench.include and not bench.axes:
            return bench  # it has no grid to change, and its entries take the values
        return replace(bench, axes=self._among(bench.axes, adds=True))

    def is_for_tuning(self, bench: Bench) -> bool:
        return set(self.axis.names) <= set(bench.tune_names)

    def _among(self, given: list[Axis], adds: bool) -> list[Axis]:
        axes = []
        for axis in given:
            rest = axis.without(self.axis.names)
            if rest is not axis and self.axis not in axes:
                axes.append(self.axis)
            if rest.names:
                axes.append(rest)
        return [*axes, self.axis] if adds and self.axis not in axes else axes


def parse_override(text: str) -> Override:
    key, equals, values = (part.strip() for part in text.partition("="))
    if not equals or not key or not values:
        raise BadInput(f"--set {text}: write AXIS=VALUE or AXIS=VALUE,VALUE")
    place = Place(Path(f"--set {key}"), "")
    try:
        parsed: Any = tomllib.loads(f"values = [{_WORD.sub(_as_toml, values)}]")["values"]
    except (ValueError, RecursionError):
        raise place.error(f"cannot read {values!r}; write values with commas between them") from None
    is_range = len(parsed) == 1 and isinstance(parsed[0], dict)
    return Override(key, parse_axis(key.removeprefix("params."), parsed[0] if is_range else parsed, place), text)


def overrides_from(settings: Mapping[str, Any] | None) -> list[Override]:
    """For the library's `set=`: by axis, a list of values, a range as the TOML has it, or one value."""
    if not isinstance(settings, Mapping | None):
        raise BadInput(f'set must map axes to values, as in {{"dtype": ["bf16"]}}, not be a {type(settings).__name__}')
    overrides = []
    for key, given in (settings or {}).items():
        place = Place(Path(f"set[{key!r}]"), "")
        values = toml_value(given, place)
        text = ",".join(json.dumps(one, ensure_ascii=False) for one in (values if type(values) is list else [values]))
        overrides.append(
            Override(str(key), parse_axis(str(key).removeprefix("params."), values, place), f"{key}={text}")
        )
    return overrides


def overridden(
    bench: Bench, description: Description | None, overrides: Sequence[Override]
) -> tuple[Bench, list[Override]]:
    names = settable(bench, description)
    takes_any = description is not None and description.takes_other_parameters
    used = [override for override in overrides if takes_any or override.applies_to(names)]
    for override in used:
        bench = override.apply(bench)
    return bench, used


def settable(bench: Bench, description: Description | None) -> list[str]:
    declared = [parameter.name for parameter in (description.parameters if description else [])]
    return [*bench.axis_names, *declared, *bench.tune_names]


def _as_toml(word: re.Match[str]) -> str:
    """Quotes a bare word, since a shell takes the user's quotes away."""
    text = word[0].strip()
    try:
        tomllib.loads(f"value = {text}")
    except ValueError:
        return f"'{text}'"
    return text
