"""Expands one `[[bench]]` table into points, each with its cases."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from farm.adapters.interface import Description
from farm.api import MODES
from farm.errors import unknown
from farm.matrix.autotuned import names_a_kernel
from farm.matrix.axes import Axis
from farm.matrix.overrides import CASE_KEYS, Override
from farm.matrix.schema import BENCH_KEYS, Bench
from farm.matrix.spaces import MOST_DRAWS, Dimension, Exclusion, Space, Spaces, generation_size
from farm.matrix.text import Place
from farm.parameters import Parameter
from farm.records import UNTUNED, Case, Search, canonical_json, parsed

Point = tuple[dict[str, Any], tuple[Case, ...]]

_CASES_ASSUMED = 128  # for the start of a search that only time limits


@dataclass(frozen=True)
class _Rule:
    """An entry of `exclude` or `include`."""

    params: dict[str, Any]
    provider: str | None
    mode: str | None
    config: dict[str, Any]

    def covers(self, case: Case) -> bool:
        is_named = self.provider in (None, case.provider) and self.mode in (None, case.mode)
        return is_named and all(_config(case).get(name, ...) == value for name, value in self.config.items())

    def is_reset_by(self, override: Override) -> bool:
        """Whether `--set` has replaced the values of something that it names."""
        if override.sets_providers:
            return bool(self.provider)
        if override.sets_modes:
            return bool(self.mode)
        return any(name in self.params or name in self.config for name in override.axis.names)

    def adapted(self, case: Case) -> Case | None:
        """A candidate takes the values that the rule names, if it has those keys."""
        if not case.is_tuned or not self.config:
            return case
        config = _config(case) | self.config
        return Case(case.provider, case.mode, canonical_json(config)) if config.keys() == _config(case).keys() else None


class _Guessed(Parameter):
    """A parameter of a benchmark that could not be imported. Its name tells whether it is a dtype."""

    def normalise(self, value: Any) -> Any:
        with suppress(ValueError):
            return super().normalise(value)
        return Parameter(self.name).normalise(value)


class Expansion:
    """Checks a table against its benchmark when it is made; `points` then expands it."""

    def __init__(self, bench: Bench, description: Description | None, overrides: Sequence[Override] = ()) -> None:
        self._bench = bench
        self._description = description
        self._overrides = overrides
        self.providers = bench.providers or (description.providers if description else [])
        self._check_providers()
        self._parameters = {name: self._parameter(name, axis.place) for axis in bench.axes for name in axis.names}
        self._tuned = {name: Parameter(name) for name in bench.idle_keys}
        self._dimensions = {provider: self._dimensions_of(provider, axes) for provider, axes in bench.tune.items()}
        self._configs = {} if bench.search else {name: _every_config(one) for name, one in self._dimensions.items()}
        self._excludes = [self._rule(entry, bench.place / "exclude" / n) for n, entry in enumerate(bench.exclude)]
        self._includes = [self._rule(entry, bench.place / "include" / n) for n, entry in enumerate(bench.include)]
        self._check_exclude_names()
        self._spaces = Spaces(
            self._dimensions,
            [Exclusion(rule.params | rule.config, rule.provider, rule.mode) for rule in self._excludes if rule.config],
            bench.where.text if bench.where else None,
            list(self._parameters.values()),
            description.providers if description else self.providers,
            list(bench.idle_keys),
        )
        self._filter = self._spaces.filter(bench.place / "where")
        self._has_grid = bool(bench.axes) or not bench.include
        if self._has_grid:
            self._require_parameters(self._parameters, bench.place / "axes")

    @property
    def search(self) -> Search | None:
        if not (self._bench.search and self._dimensions):  # --set may have left out the tuned providers
            return None
        return msgspec.structs.replace(self._bench.search, spaces=msgspec.json.encode(self._spaces).decode())

    def points(self, notify: Callable[[str], None]) -> Iterator[Point]:
        for params, cases in self._grid(notify) if self._has_grid else ():
            if cases := self._with_starts(params, cases):
                yield params, cases
        for index, rule in enumerate(self._includes):
            providers, place = [rule.provider] if rule.provider else self.providers, self._bench.place / "include"
            every_case = self._cases(providers, [rule.mode] if rule.mode else self._bench.modes)
            if not any(map(rule.adapted, every_case)):
                if self._is_for_left_out(rule):
                    continue
                raise (place / index).error("no provider is tuned on all of these keys")
            for params in self._with_overrides(rule):
                self._require_parameters(params, place / index)
                adapted = map(rule.adapted, self._with_starts(params, every_case))
                if cases := tuple(dict.fromkeys(filter(None, adapted))):
                    yield params, cases
                elif not self._is_for_left_out(rule):
                    raise (place / index).error("`where` and `exclude` leave its search no config to start from")

    def _is_for_left_out(self, rule: _Rule) -> bool:
        return not rule.config.keys().isdisjoint(self._bench.idle_keys)

    def _with_starts(self, params: dict[str, Any], cases: tuple[Case, ...]) -> tuple[Case, ...]:
        """Under a search, a tuned provider stands as one untuned case until its first generation is drawn here."""
        if not self._bench.search:
            return cases
        return tuple(
            one
            for case in cases
            for one in (self._start(params, case) if case.provider in self._dimensions else [case])
        )

    def _start(self, params: dict[str, Any], case: Case) -> list[Case]:
        """Every point starts from the same configs as far as it can, so that each is compiled once."""
        assert self._bench.search
        space = Space(self._spaces, self._filter, params, case.provider, case.mode)
        draws = space.draws(random.Random(f"{self._bench.measure.seed} {case.provider}"))
        wanted = generation_size(self._bench.search.cases or _CASES_ASSUMED)
        configs = list(itertools.islice(draws, wanted))
        if len(configs) < wanted and space.size > MOST_DRAWS:  # the search would end early, having missed most of them
            raise (self._bench.place / "search").error(
                f"`where` and `exclude` allow {len(configs) or 'none'} of {MOST_DRAWS:,} configs drawn for "
                f"{case.provider} at {params}, which is too few to search. Leave out `search` to try them all, "
                'narrow the tuning table, or join keys that depend on each other, as in "BM,BN" = [[64, 128]]'
            )
        return [Case(case.provider, case.mode, config) for config in configs]

    def _grid(self, notify: Callable[[str], None]) -> Iterator[Point]:
        names = self._bench.axis_names
        axes = [axis.normalised(self._parameters).rows for axis in self._bench.axes]
        every_case = self._cases(self.providers, self._bench.modes)
        # Rules are looked up by the values that they name, so that many cost no more than a few.
        by_names: dict[tuple[str, ...], dict[str, list[int]]] = {}
        for index, rule in enumerate(self._excludes):
            keys = tuple(sorted(rule.params))
            by_names.setdefault(keys, {}).setdefault(repr([rule.params[key] for key in keys]), []).append(index)
        unmatched = {index for index, rule in enumerate(self._excludes) if not (self._bench.search and rule.config)}
        unmatched -= {index for index, rule in enumerate(self._excludes) if self._is_for_left_out(rule)}
        for rows in itertools.product(*axes):
            params = dict(zip(names, itertools.chain.from_iterable(rows), strict=True))
            cases = every_case
            for keys, by_values in by_names.items():
                for index in by_values.get(repr([params[key] for key in keys]), ()):
                    if any(map(self._excludes[index].covers, every_case)):
                        unmatched.discard(index)
                        cases = tuple(case for case in cases if not self._excludes[index].covers(case))
            if self._filter and self._filter.sees_case:
                cases = tuple(case for case in cases if self._filter(params | _config(case), case.provider, case.mode))
            elif self._filter and cases and not self._filter(params):
                continue
            if cases:
                yield params, cases
        unmatched = {index for index in unmatched if not any(map(self._excludes[index].is_reset_by, self._overrides))}
        for index in sorted(unmatched)[:20]:
            notify(f"{self._bench.place / 'exclude' / index}: {self._bench.exclude[index]} matches nothing")

    def _with_overrides(self, rule: _Rule) -> list[dict[str, Any]]:
        """An included point takes the values of `--set` where it has none, and is dropped where it has others."""
        points = [rule.params]
        for override in self._overrides:
            axis = override.axis
            if override.key not in CASE_KEYS and override.is_for_tuning(self._bench):
                rows = axis.normalised({name: self._tuned[name] for name in axis.names}).rows
                configs = (dict(zip(axis.names, row, strict=True)) for row in rows)
                points = points if any(rule.config | one == one | rule.config for one in configs) else []
            elif override.sets_providers:
                points = points if rule.provider in (None, *self.providers) else []
            elif override.sets_modes:
                points = points if rule.mode in (None, *self._bench.modes) else []
            else:
                rows = axis.normalised({name: self._parameter(name, axis.place) for name in axis.names}).rows
                settings = [dict(zip(axis.names, row, strict=True)) for row in rows]
                points = [point | one for point in points for one in settings if point | one == one | point]
        return points

    def _cases(self, providers: Sequence[str], modes: Sequence[str]) -> tuple[Case, ...]:
        rivals = [(provider, config) for provider in providers for config in self._configs.get(provider, [UNTUNED])]
        return tuple(Case(provider, mode, config) for mode in modes for provider, config in rivals)

    def _dimensions_of(self, provider: str, axes: list[Axis]) -> list[Dimension]:
        place = self._bench.place / "tune" / provider
        if provider not in self.providers:
            raise place.error(unknown("provider in this table", provider, self.providers))
        signature = self._description.signatures.get(provider) if self._description else None
        signature = None if names_a_kernel(axes, signature) else signature  # its keys are then the kernel's
        declared = {parameter.name: parameter for parameter in signature.parameters} if signature else {}
        names = [name for axis in axes for name in axis.names]
        if signature and not signature.takes_others and (odd := [name for name in names if name not in declared]):
            raise (place / odd[0]).error(unknown(f"argument of {provider}", odd[0], declared))
        own = {name: declared.get(name, Parameter(name)) for name in names}
        self._tuned |= own
        return [Dimension.of(axis, own, is_listed=not self._bench.search) for axis in axes]

    def _check_providers(self) -> None:
        bench = self._bench
        if not self.providers:
            raise (bench.place / "benchmark").error("it has no providers; add one with @NAME.provider(...)")
        for name in self.providers:
            self._require_provider(name, bench.place / "providers")
        if bench.baseline is not None and bench.baseline not in self.providers:
            raise (bench.place / "baseline").error(unknown("provider in this table", bench.baseline, self.providers))

    def _require_provider(self, name: Any, place: Place) -> None:
        if self._description and name not in self._description.providers:
            raise place.error(unknown("provider", name, self._description.providers))
        if not isinstance(name, str):
            raise place.error(f"must be text in quotes, not {name!r}")

    def _parameter(self, name: str, place: Place) -> Parameter:
        if self._description:
            declared = {parameter.name: parameter for parameter in self._description.parameters}
            if name in declared:
                return declared[name]
            if not self._description.takes_other_parameters:
                hint = f". As a key of [[bench]], {name} goes above [bench.axes]" if name in BENCH_KEYS else ""
                raise place.error(unknown("parameter", name, declared) + hint)
        return _Guessed(name, "dtype" if "dtype" in name.lower() else "any")

    def _require_parameters(self, given: Mapping[str, Any], place: Place) -> None:
        declared = self._description.parameters if self._description else []
        if missing := [one.name for one in declared if one.default is None and one.name not in given]:
            raise place.error(f"the benchmark needs a value for {', '.join(missing)}")

    def _rule(self, entry: dict[str, Any], place: Place) -> _Rule:
        entry = dict(entry)
        provider, mode = entry.pop("provider", None), entry.pop("mode", None)
        if provider is not None:
            self._require_provider(provider, place / "provider")
        if mode is not None and str(mode).lower() not in MODES:
            raise (place / "mode").error(unknown("mode", mode, MODES) + "; params.mode means a parameter")
        if isinstance(entry.get("params"), dict):
            entry |= entry.pop("params")
        params: dict[str, Any] = {}
        config: dict[str, Any] = {}
        for key, value in entry.items():
            parameter = self._tuned.get(key) or self._parameter(key.removeprefix("params."), place / key)
            with (place / key).blamed():
                (config if key in self._tuned else params)[parameter.name] = parameter.normalise(value)
        return _Rule(params, provider, mode and mode.lower(), config)

    def _check_exclude_names(self) -> None:
        for index, rule in enumerate(self._excludes):
            for name in rule.params.keys() - self._parameters.keys():
                problem = unknown("axis", name, [*self._parameters, "provider", "mode"])
                raise (self._bench.place / "exclude" / index / name).error(problem)


def _every_config(dimensions: list[Dimension]) -> list[str]:
    values = [[one.at(index) for index in range(one.length)] for one in dimensions]
    return [
        canonical_json({key: value for one in each for key, value in one.items()})
        for each in itertools.product(*values)
    ]


def _config(case: Case) -> dict[str, Any]:
    return parsed(case.config)
