"""The configs that a search may try. They are drawn one at a time, so a space may be of any size."""

import functools
import itertools
import math
import random
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from farm.errors import BadInput
from farm.matrix.axes import Axis, Range
from farm.matrix.text import Place
from farm.matrix.where import Filter, Where
from farm.parameters import Parameter
from farm.records import Search, canonical_json, parsed

MOST_DRAWS = 200_000  # in looking for configs that `where` allows
_LONGEST_LISTED = 1024
_FEW_VALUES = 32
_FEWEST_IN_GENERATION = 16  # about as many as a GPU host compiles at once
_USUAL_CHANGE = 2  # as a place among the values around

Config = dict[str, Any]


class Dimension(msgspec.Struct, frozen=True):
    """A tuning key, or several that advance together."""

    parameters: list[Parameter]
    rows: list[list[Any]] | Range

    @classmethod
    def of(cls, axis: Axis, parameters: Mapping[str, Parameter], is_listed: bool) -> "Dimension":
        own = [parameters[name] for name in axis.names]
        if is_listed or not isinstance(axis.rows, Range) or axis.length <= _LONGEST_LISTED:
            return cls(own, list({canonical_json(row): list(row) for row in axis.normalised(parameters).rows}.values()))
        dimension = cls(own, axis.rows)
        with axis.place.blamed():
            for index in (0, 1, axis.length - 1):
                dimension.at(index)
        return dimension

    @property
    def length(self) -> int:
        return self.rows.length if isinstance(self.rows, Range) else len(self.rows)

    def at(self, index: int) -> Config:
        if isinstance(self.rows, Range):
            return {one.name: one.normalise(self.rows.at(index)) for one in self.parameters}
        return {one.name: value for one, value in zip(self.parameters, self.rows[index], strict=True)}

    def index_of(self, config: Config) -> int | None:
        row = [config.get(one.name) for one in self.parameters]
        if not isinstance(self.rows, Range):
            return self.rows.index(row) if row in self.rows else None
        index = self.rows.nearest(row[0]) if isinstance(row[0], int | float) else 0
        return index if list(self.at(index).values()) == row else None

    def around(self, config: Config) -> list[Config]:
        """Every other value, or of many, those 1, 2, 4… places away. The nearest come first."""
        own = self.index_of(config) or 0
        steps = (sign * 2**power for power in range(self.length.bit_length()) for sign in (-1, 1))
        indices = range(self.length) if self.length <= _FEW_VALUES else (own + step for step in steps)
        others = (index for index in indices if 0 <= index < self.length and index != own)
        return [self.at(index) for index in sorted(others, key=lambda index: abs(index - own))]


class Exclusion(msgspec.Struct, frozen=True):
    values: dict[str, Any]  # of parameters and tuning keys
    provider: str | None
    mode: str | None


class Spaces(msgspec.Struct, frozen=True):
    """What a worker needs of a `[[bench]]` table to go on with its searches."""

    dimensions: dict[str, list[Dimension]]  # by provider
    exclusions: list[Exclusion] = []
    where: str | None = None
    parameters: list[Parameter] = []  # that `where` may name, apart from the tuning keys
    providers: list[str] = []
    idle_keys: list[str] = []  # as `Bench` has them

    def filter(self, place: Place) -> Filter | None:
        tuned = {one.name: one for own in self.dimensions.values() for each in own for one in each.parameters}
        tuned |= {name: Parameter(name) for name in self.idle_keys}
        every = {one.name: one for one in self.parameters} | tuned
        return Where(self.where, place).bind(every, self.providers, tuned) if self.where else None


class Space:
    """Of one provider and mode, at one point. Configs are canonical JSON."""

    def __init__(self, spaces: Spaces, where: Filter | None, params: Config, provider: str, mode: str) -> None:
        self._dimensions, self._where = spaces.dimensions[provider], where
        self._params, self._provider, self._mode = params, provider, mode
        self._excluded = [
            one.values for one in spaces.exclusions if one.provider in (None, provider) and one.mode in (None, mode)
        ]
        self.size = math.prod(one.length for one in self._dimensions)

    def draws(self, rng: random.Random, tried: Container[str] = (), most: int = MOST_DRAWS) -> Iterator[str]:
        """In a random order, each once. It ends when it has looked at `most`."""
        moved: dict[int, int] = {}  # a shuffle that stores only what it has touched
        given = set[str]()
        for count in range(min(self.size, most)):
            place = rng.randrange(count, self.size)
            number, moved[place] = moved.get(place, place), moved.get(count, count)
            config = self._at(number)
            if self._allows(config) and (text := canonical_json(config)) not in tried and text not in given:
                given.add(text)
                yield text

    def near(self, config: str, rng: random.Random, pairs: int) -> Iterator[str]:
        """Those that differ from it in one dimension, and some that differ in two, mostly by little."""
        start = parsed(config)
        if not self._has(start):
            return
        changes = [own for one in self._dimensions if (own := one.around(start))]

        def change_among(own: list[Config]) -> Config:
            return own[int(rng.expovariate(1 / _USUAL_CHANGE)) % len(own)]

        twice = (rng.sample(changes, 2) for _ in range(pairs if len(changes) > 1 else 0))
        combined = (change_among(first) | change_among(second) for first, second in twice)
        found = (start | change for change in itertools.chain(*changes, combined))
        yield from (canonical_json(one) for one in found if self._allows(one))

    def __contains__(self, config: str) -> bool:
        return self._has(parsed(config)) and self._allows(parsed(config))

    def _has(self, config: Config) -> bool:
        names = {parameter.name for one in self._dimensions for parameter in one.parameters}
        return config.keys() == names and all(one.index_of(config) is not None for one in self._dimensions)

    def _at(self, number: int) -> Config:
        config: Config = {}
        for dimension in self._dimensions:
            number, index = divmod(number, dimension.length)
            config |= dimension.at(index)
        return config

    def _allows(self, config: Config) -> bool:
        values = self._params | config
        if any(all(values.get(name, ...) == value for name, value in one.items()) for one in self._excluded):
            return False
        return self._where is None or self._where(values, self._provider, self._mode)


class _SubmittedSpace(Space):
    def _allows(self, config: Config) -> bool:
        try:
            return super()._allows(config)
        except BadInput:  # `where` fails for it, and the submitter can no longer be told
            return False


def space_of(search: Search, params: str, provider: str, mode: str) -> Space:
    return _SubmittedSpace(*_decoded(search.spaces), parsed(params), provider, mode)


@functools.lru_cache(16)
def _decoded(text: str) -> tuple[Spaces, Filter | None]:
    spaces = msgspec.json.decode(text, type=Spaces)
    return spaces, spaces.filter(Place(Path("where"), ""))


def generation_size(cases: int, workers: int = 1) -> int:
    """For a search of so many cases in all, which has so many workers to itself.

    A narrow generation leaves compilers and GPUs idle, and a wide one leaves the model few turns.
    """
    return min(max(math.ceil(cases / 8), _FEWEST_IN_GENERATION, 8 * workers), 32 * workers, max(cases // 3, 2), cases)
