"""A module whose functions are decorated with `farm.benchmark`."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from farm.adapters.interface import Description, LoadedGroup, Signature
from farm.adapters.modules import Location, import_module, installed_source_hash
from farm.api import Benchmark
from farm.errors import BadInput, unknown
from farm.measuring.compat.autotuners import autotuners, configs_of
from farm.parameters import parameters_of
from farm.tuning.code_hashes import code_hashes

if TYPE_CHECKING:
    from farm.measuring.devices import Device


class BenchmarkFile:
    serves_one_benchmark = False

    def __init__(self, location: Location) -> None:
        self._location = location

    def describe(self) -> dict[str, Description]:
        self._module = import_module(self._location)
        autotuned = {name: configs_of(tuner) for name, tuner in autotuners().items()}
        return {name: _described(one, autotuned) for name, one in self._benchmarks().items()}

    def open(self, attribute: str, device: "Device", is_scout: bool) -> None:
        self._module, self._device = import_module(self._location), device

    def installed_hash(self) -> str | None:
        return None if self._location.folder else installed_source_hash(self._module)

    def group(self, attribute: str, params: dict[str, Any], seed: int, providers: Sequence[str] = ()) -> LoadedGroup:
        from farm.measuring.benchmark_group import BenchmarkGroup  # describing does without torch

        if attribute not in (found := self._benchmarks()):
            raise BadInput(unknown("benchmark", attribute, found))
        return BenchmarkGroup(found[attribute], params, seed, self._device)

    def _benchmarks(self) -> dict[str, Benchmark]:
        return {name: value for name, value in vars(self._module).items() if isinstance(value, Benchmark)}


def _described(benchmark: Benchmark, autotuned: dict[str, list[dict[str, Any]]]) -> Description:
    signatures = {}
    for name, provider in benchmark.providers.items():
        with suppress(ValueError, TypeError):  # as for one of torch's own functions
            signatures[name] = Signature(*parameters_of(provider.function))
    summary = (inspect.getdoc(benchmark.make_inputs) or "").partition("\n")[0]
    parameters = parameters_of(benchmark.make_inputs)
    tunable = (name for name, signature in signatures.items() if autotuned or _takes_keywords(signature))
    hashes = {name: code_hashes(benchmark.providers[name].function) for name in tunable}
    providers = list(benchmark.providers)
    return Description(summary, *parameters, providers, benchmark.reference_name, signatures, None, hashes, autotuned)


def _takes_keywords(signature: Signature) -> bool:
    """Beyond its inputs, by the look of it."""
    return signature.takes_others or any(one.default is not None or one.name.isupper() for one in signature.parameters)
