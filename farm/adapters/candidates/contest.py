"""Problems with their candidates. Each problem is a benchmark."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from farm.adapters.candidates import confinement
from farm.adapters.candidates.manifest import COMPILED, Manifest, Problem
from farm.adapters.candidates.sandbox import SandboxServer, remove_abandoned_scratch
from farm.adapters.interface import Description, LoadedGroup
from farm.adapters.modules import Location, import_module, module_from_text
from farm.api import Benchmark
from farm.errors import BadInput, unknown

if TYPE_CHECKING:
    from farm.measuring.devices import Device


class Contest:
    serves_one_benchmark = False

    def __init__(self, location: Location) -> None:
        self._location = location

    def describe(self) -> dict[str, Description]:
        raise BadInput("a contest is planned without running its code")

    def open(self, attribute: str, device: "Device", is_scout: bool) -> None:
        from farm.adapters.candidates.builders import Builders  # describing does without torch

        self._manifest, self._device = Manifest.read(self._location.folder or ""), device
        if self._manifest.rules.is_confined and (reason := confinement.why_unavailable()):
            raise BadInput(f"this worker cannot confine candidates, since {reason}. --unconfined runs them anyway")
        self._server = SandboxServer("sandbox_process", has_gpu=True)
        self._builders = Builders(self._location, self._manifest.rules, device.torch_device)
        if not is_scout:
            remove_abandoned_scratch()
            self._server.start()
            self._builders.get_ready(
                one for each in self._manifest.problems.values() for one in each.candidates.values()
            )
        self._module = import_module(self._location) if self._location.module else None

    def installed_hash(self) -> None:
        """A contest is always frozen."""

    def group(self, attribute: str, params: dict[str, Any], seed: int, providers: Sequence[str] = ()) -> LoadedGroup:
        import torch

        from farm.adapters.candidates.group import ContestGroup

        problem, rules = self._manifest.problems[attribute], self._manifest.rules
        benchmark = self._benchmark(problem, params, seed)
        if benchmark.reference_name is None:
            raise BadInput("the benchmark has no reference to judge candidates by")
        reference = benchmark.providers[benchmark.reference_name]
        if rules.baseline == COMPILED and COMPILED not in benchmark.providers:
            benchmark.providers[COMPILED] = replace(
                reference, name=COMPILED, function=torch.compile(reference.function)
            )
        if rules.baseline and rules.baseline not in benchmark.providers:
            raise BadInput(unknown("baseline", rules.baseline, benchmark.providers))
        if reference.name in problem.candidates:
            raise BadInput(f"a candidate is named {reference.name}, as the reference is; rename it")
        benchmark.tolerance = benchmark.tolerance if rules.tolerance is None else rules.tolerance
        return ContestGroup(
            benchmark,
            self._server,
            self._builders,
            self._location,
            problem,
            rules,
            params,
            seed,
            self._device,
            providers,
        )

    def _benchmark(self, problem: Problem, params: dict[str, Any], seed: int) -> Benchmark:
        """A new one, which candidates can be added to."""
        import torch

        from farm.adapters.candidates import kernelbench, sol_execbench

        if problem.kind == "benchmark":
            benchmark = copy.copy(getattr(self._module, problem.code))
            benchmark.providers = dict(benchmark.providers)
            return benchmark
        module = module_from_text("farm_problem", problem.code)
        if problem.kind == "sol":
            return sol_execbench.benchmark_of(
                module, problem.definition, params["workload"], self._location.folder or ""
            )
        return kernelbench.benchmark_of(
            module, getattr(torch, params["dtype"]), seed, self._device, self._manifest.rules.baseline == COMPILED
        )
