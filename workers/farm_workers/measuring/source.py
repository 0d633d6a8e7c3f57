"""The user's module, imported: benchmarks, or one plot of a perf_report script."""

from typing import Any

from farm.extensions import guard_builds
from farm.loading import Location, find_benchmark, import_module, installed_source_hash
from farm.scripts import import_plot
from farm_workers.measuring.devices import Device
from farm_workers.measuring.flags import Flags
from farm_workers.measuring.group import Group
from farm_workers.measuring.scripted import DoBench, ScriptedGroup


class LoadedSource:
    def __init__(
        self, location: Location, plot: str | None, device: Device, is_scout: bool = False, is_frozen: bool = True
    ) -> None:
        """`plot` is the attribute of the one plot that a script is imported for."""
        self._location, self._device, self._is_script = location, device, plot is not None
        guard_builds(location.folder if is_frozen else None)
        if plot is None:
            self.module = import_module(location)
            return
        self._do_bench = DoBench(device, is_scout)
        device.step_aside()
        flags: list[Flags] = []  # as inside `with torch.no_grad()`, which stopping the script leaves
        self._plot = import_plot(location, plot, lambda: flags.append(Flags.capture()))
        if flags:
            flags[0].apply()

    def installed_hash(self) -> str | None:
        return None if self._location.folder else installed_source_hash(self.module)

    def group(self, attribute: str, params: dict[str, Any], seed: int) -> Group | ScriptedGroup:
        if self._is_script:
            return ScriptedGroup(self._plot, params, seed, self._device, self._do_bench)
        return Group(find_benchmark(self.module, attribute), params, seed, self._device)
