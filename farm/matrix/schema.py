"""The keys of a matrix file, checked as far as that can be done without the benchmark."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from farm.api import MODES
from farm.errors import unknown
from farm.host.secrets import setup_without_secrets
from farm.matrix.axes import Axis, parse_axis
from farm.matrix.text import ALL, Place, read_toml
from farm.matrix.variants import WantedVariant
from farm.matrix.where import Where
from farm.records import CACHES, TIMERS, Measure, Search, Setup
from farm.routing import model_name

BENCH_KEYS = (
    *("benchmark", "providers", "modes", "baseline", "gpus"),
    *("where", "exclude", "include", "axes", "measure", "sources", "tune", "search", "weight"),
)
_SETUP_KEYS = ("requirements", "build")
_PINNING = ("CUDA_VISIBLE_DEVICES", "TRITON_INTERPRET")
_CHOICES = {"timer": TIMERS, "cache": CACHES}
_MOST_SAMPLES = 100_000
_MOST_IN_A_GENERATION = 32
_SECONDS = ((int, float), lambda value: 0 < value < 1e9, "a number of seconds above 0 and below 1e9")
_COUNT = ((int,), lambda value: 1 <= value <= _MOST_SAMPLES, f"a whole number from 1 to {_MOST_SAMPLES:,}")
_VALUES: dict[str, tuple[tuple[type, ...], Callable[[Any], bool], str]] = {  # the types, the range, and both in words
    "timeout": _SECONDS,
    "max_time": _SECONDS,
    "min_samples": _COUNT,
    "max_samples": _COUNT,
    "seed": ((int,), lambda value: 0 <= value < 2**63, "a whole number from 0 to 2**63 - 1"),
    "precision": (
        (int, float),
        lambda value: 0 <= value < 1,
        "a share of the median from 0 to below 1, such as 0.005 for ±0.5%",
    ),
    **dict.fromkeys(("compile_ahead", "counters"), ((bool,), lambda _: True, "true or false")),
}
_LIMITS = {"cases": _COUNT, "seconds": _SECONDS}  # of a search


@dataclass(frozen=True)
class Bench:
    place: Place
    benchmark: str
    providers: list[str] | None
    modes: list[str]
    baseline: str | None
    gpus: list[str]
    where: Where | None
    exclude: list[dict[str, Any]]
    include: list[dict[str, Any]]
    axes: list[Axis]
    measure: Measure
    sources: list[str]
    tune: dict[str, list[Axis]] = field(default_factory=dict)  # by provider
    search: Search | None = None  # without its spaces
    weight: Any = None  # as given; see weights.py
    idle_keys: tuple[str, ...] = ()  # the tuning keys of providers that --set left out, which filters may still name

    @property
    def tune_names(self) -> list[str]:
        own = (name for axes in self.tune.values() for axis in axes for name in axis.names)
        return list(dict.fromkeys([*own, *self.idle_keys]))

    @property
    def axis_names(self) -> list[str]:
        return [name for axis in self.axes for name in axis.names]

    def most_cases(self, providers: int) -> int:
        """How many cases there are before `where` and `exclude`."""
        points = math.prod(axis.length for axis in self.axes) + len(self.include)
        most = (self.search.cases or _MOST_IN_A_GENERATION) if self.search else math.inf
        providers += sum(int(min(math.prod(axis.length for axis in axes), most)) - 1 for axes in self.tune.values())
        return points * providers * len(self.modes) * max(1, len(self.gpus))


@dataclass(frozen=True)
class Matrix:
    place: Place
    name: str
    benches: list[Bench]
    variants: list[WantedVariant] = field(default_factory=list)
    setup: Setup = field(default_factory=Setup)


def read_matrices(paths: list[Path]) -> Matrix:
    """Several become one, in which each table keeps its own file's settings."""
    matrices = [matrix_from(*read_toml(path)) for path in paths]
    if len(matrices) == 1:
        return matrices[0]
    if odd := next((matrix for matrix in matrices if matrix.variants or matrix.setup != Setup()), None):
        raise odd.place.error("it has variants, requirements or a build, so it cannot run with other matrices")
    text = "\n".join(f"# {matrix.place.file.name}\n{matrix.place.text}" for matrix in matrices)
    return Matrix(Place(Path(ALL), text), ALL, [bench for matrix in matrices for bench in matrix.benches])


def matrix_from(table: dict[str, Any], place: Place) -> Matrix:
    for key in table:
        if key in BENCH_KEYS and key not in ("measure", "sources"):
            raise (place / key).error("this key belongs in a [[bench]] table")
    _table(table, place, ("name", "measure", "sources", "bench", "variant", *_SETUP_KEYS))
    measure = parse_measure(table.get("measure", {}), place / "measure", Measure())
    sources = _texts(table.get("sources", []), place / "sources")
    tables = _listed(table.get("bench", []))
    if not tables:
        raise place.error("there is no [[bench]] table, so there are no cases")
    benches = [_bench(bench, place / "bench" / index, measure, sources) for index, bench in enumerate(tables)]
    variants = _variants(table.get("variant", []), place / "variant")
    name = _text(table.get("name", place.file.stem), place / "name")
    return Matrix(place, name, benches, variants, _setup(table, place))


def parse_modes(value: Any, place: Place) -> list[str]:
    return list(dict.fromkeys(_choice(mode, place, "mode", MODES) for mode in _some_texts(value, place)))


def _bench(table: Any, place: Place, measure: Measure, sources: list[str]) -> Bench:
    for key in (key for key in _SETUP_KEYS if key in _table(table, place)):
        raise (place / key).error("this key belongs at the top of the matrix, before any table, or in a [[variant]]")
    _table(table, place, BENCH_KEYS)
    if "benchmark" not in table:
        raise place.error('it needs a benchmark, as in benchmark = "my_kernels.py:softmax"')
    axes = _axes(table.get("axes", {}), place / "axes")
    if any(re.fullmatch(r"\d{1,2}([-,]\d{1,2})*", str(model)) for model in _listed(table.get("gpus", []))):
        raise (place / "gpus").error("it names models, such as 'H100'; choose cards by number with --gpus")
    models = _some_texts(table["gpus"], place / "gpus") if "gpus" in table else []
    with (place / "gpus").blamed():
        gpus = list(dict.fromkeys(model_name(model) for model in models))
    return Bench(
        place=place,
        benchmark=_text(table["benchmark"], place / "benchmark"),
        providers=_some_texts(table["providers"], place / "providers") if "providers" in table else None,
        modes=parse_modes(table.get("modes", "fwd"), place / "modes"),
        baseline=_text(table["baseline"], place / "baseline") if "baseline" in table else None,
        gpus=gpus,
        where=Where(_text(table["where"], place / "where"), place / "where") if "where" in table else None,
        exclude=_tables(table.get("exclude", []), place / "exclude"),
        include=_tables(table.get("include", []), place / "include"),
        axes=axes,
        measure=parse_measure(table.get("measure", {}), place / "measure", measure),
        sources=sources + _texts(table.get("sources", []), place / "sources"),
        tune=_tune(table.get("tune", {}), place / "tune", axes),
        search=_search(table, place / "search") if "search" in table else None,
        weight=table.get("weight"),
    )


def _search(bench: dict[str, Any], place: Place) -> Search:
    limits = bench["search"]
    if not isinstance(limits, dict) or not limits:
        raise place.error("give it a limit, as in search = { cases = 300 } or search = { seconds = 60 }")
    if not bench.get("tune"):
        raise place.error("there is nothing to search: list the values to try under [bench.tune.PROVIDER]")
    given = _table(limits, place, tuple(_LIMITS))
    return Search(**{key: _in_range(value, place / key, *_LIMITS[key]) for key, value in given.items()})


def _axes(table: Any, place: Place) -> list[Axis]:
    axes = [parse_axis(key, value, place / key) for key, value in _table(table, place).items()]
    seen: set[str] = set()
    for axis in axes:
        for name in axis.names:
            if name in seen:
                raise axis.place.error(f"{name} is on two axes")
            seen.add(name)
    return axes


def _tune(table: Any, place: Place, axes: list[Axis]) -> dict[str, list[Axis]]:
    taken = {"provider", "mode", *(name for axis in axes for name in axis.names)}
    tune = {}
    for provider, keys in _table(table, place).items():
        if not isinstance(keys, dict) or not keys:
            raise (place / provider).error("write a provider's keyword arguments under [bench.tune.PROVIDER]")
        if isinstance(keys.get("search"), dict) and keys["search"].keys() & {"cases", "seconds"}:
            raise (place / provider / "search").error("as a key of [[bench]], it goes above [bench.tune]")
        tune[provider] = _axes(keys, place / provider)
        for axis in tune[provider]:
            if clashes := taken.intersection(axis.names):
                raise axis.place.error(f"{min(clashes)} names an axis too, so `where` could not tell them apart")
    return tune


def _variants(value: Any, place: Place) -> list[WantedVariant]:
    variants: dict[str, WantedVariant] = {}
    for index, table in enumerate(_listed(value)):
        own = place / index
        if "name" not in _table(table, own, ("name", "rev", "python", "env", *_SETUP_KEYS)):
            raise own.error('it needs a name, as in name = "base"')
        name, rev, python = (
            _text(table[key], own / key) if key in table else None for key in ("name", "rev", "python")
        )
        if not name or name in variants:
            raise (own / "name").error(f"there is a variant named {name!r} already")
        env = _environment(table.get("env", {}), own / "env")
        variants[name] = WantedVariant(own, name, rev, python, env, _setup(table, own))
    return list(variants.values())


def _setup(table: dict[str, Any], place: Place) -> Setup:
    requirements = _texts(table.get("requirements", []), place / "requirements")
    for text in requirements:
        _require_requirement(text, place / "requirements")
    return Setup(tuple(requirements), _text(table["build"], place / "build") if "build" in table else None)


def _require_requirement(text: str, place: Place) -> None:
    from packaging.requirements import InvalidRequirement, Requirement  # which few matrices need

    with suppress(InvalidRequirement):
        parsed = Requirement(text)
        is_file = parsed.name.endswith((".whl", ".txt", ".gz", ".zip")) or not re.match(
            r"\w[\w+]*://", parsed.url or "a://"
        )
        if text.isprintable() and not is_file:
            return
    raise place.error(
        f"cannot read {setup_without_secrets(text, Setup((text,)))!r}. Write a package as 'NAME', 'NAME==1.2.*' or "
        "'NAME @ URL'; a file that every worker has is 'NAME @ file:///PATH'."
    )


def _environment(table: Any, place: Place) -> dict[str, str]:
    for name, value in _table(table, place).items():
        if name in _PINNING:
            raise (place / name).error("the worker sets this, for its own device")
        if type(value) not in (str, int) or not name or "=" in name or "\0" in f"{name}{value}":
            raise (place / name).error(f"must be text in quotes, not {value!r}")
    return {name: str(value) for name, value in table.items()}


def parse_measure(table: Any, place: Place, defaults: Measure) -> Measure:
    settings = dict(_table(table, place, Measure.__struct_fields__))
    for key, value in settings.items():
        if key in _CHOICES:
            settings[key] = _choice(_text(value, place / key), place / key, key, _CHOICES[key])
        else:
            settings[key] = _in_range(value, place / key, *_VALUES[key])
    measure = replace(defaults, **settings)
    if measure.min_samples <= measure.max_samples:
        return measure
    if {"min_samples", "max_samples"} <= settings.keys():
        raise (place / "min_samples").error(f"must not be above max_samples, which is {measure.max_samples}")
    given = settings.get("min_samples") or settings["max_samples"]  # the limit that was not named gives way
    return replace(measure, min_samples=given, max_samples=given)


def _in_range(value: Any, place: Place, types: tuple[type, ...], holds: Callable[[Any], bool], wanted: str) -> Any:
    """As the last of the types."""
    if type(value) not in types or not holds(value):
        raise place.error(f"must be {wanted}, not {value!r}")
    return types[-1](value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _table(value: Any, place: Place, keys: Sequence[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise place.error(f"must be a table, not {value!r}")
    for key in value:
        if keys is not None and key not in keys:
            raise (place / key).error(unknown("key", key, keys))
    return value


def _tables(value: Any, place: Place) -> list[dict[str, Any]]:
    return [_table(item, place / index) for index, item in enumerate(_listed(value))]


def _text(value: Any, place: Place) -> str:
    if not isinstance(value, str):
        raise place.error(f"must be text in quotes, not {value!r}")
    if not value.strip():
        raise place.error("must not be empty")
    return value.strip()


def _texts(value: Any, place: Place) -> list[str]:
    return list(dict.fromkeys(_text(item, place) for item in _listed(value)))


def _some_texts(value: Any, place: Place) -> list[str]:
    if value == []:
        raise place.error("this list is empty, so there would be no cases; leave the key out for its default")
    return _texts(value, place)


def _choice(value: str, place: Place, kind: str, choices: Sequence[str]) -> str:
    if value.lower() not in choices:
        raise place.error(unknown(kind, value, choices))
    return value.lower()
