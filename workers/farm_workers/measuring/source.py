"""The user's module, imported: benchmarks, or the plots of a perf_report script."""

from typing import Any

from farm.errors import BadInput
from farm.extensions import guard_builds
from farm.loading import Location, find_benchmark, import_module, installed_source_hash
from farm.scripts import import_plots
from farm_workers.measuring.devices import Device
from farm_workers.measuring.group import Group
from farm_workers.measuring.scripted import DoBench, ScriptedGroup


class LoadedSource:
    def __init__(
        self, location: Location, runs_as: str | None, device: Device, is_scout: bool = False, is_frozen: bool = True
    ) -> None:
        self._location, self._device, self._is_script = location, device, runs_as is not None
        guard_builds(location.folder if is_frozen else None)
        if runs_as is None:
            self.module = import_module(location)
        else:
            self._do_bench = DoBench(device, is_scout)
            self._plots, self._early_end = import_plots(location, runs_as)

    def installed_hash(self) -> str | None:
        return None if self._location.folder else installed_source_hash(self.module)

    def group(self, attribute: str, params: dict[str, Any], seed: int) -> Group | ScriptedGroup:
        if not self._is_script:
            return Group(find_benchmark(self.module, attribute), params, seed, self._device)
        if attribute not in self._plots:
            raise self._early_end or BadInput("the script asks for fewer plots here than where it was submitted")
        return ScriptedGroup(self._plots[attribute], params, seed, self._device, self._do_bench)
