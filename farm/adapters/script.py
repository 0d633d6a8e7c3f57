"""A script written with `triton.testing.perf_report`. Each of its plots is a benchmark."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from farm.adapters.interface import Description, LoadedGroup, PlotDescription
from farm.adapters.modules import Location
from farm.adapters.perf_report import PerfReport, import_plot, import_plots, spelled
from farm.measuring.tracebacks import in_one_line
from farm.parameters import Parameter

if TYPE_CHECKING:
    from farm.measuring.devices import Device


class Script:
    serves_one_benchmark = True  # it is stopped where it asks for that plot

    def __init__(self, location: Location, runs_as: str) -> None:
        self._location, self._runs_as = location, runs_as

    def describe(self) -> dict[str, Description]:
        plots, early_end = import_plots(self._location, self._runs_as)
        root = self._location.folder
        return _described(plots, in_one_line(early_end, root).replace(f"{root}/", "") if early_end else None)

    def open(self, attribute: str, device: "Device", is_scout: bool) -> None:
        from farm.adapters.script_group import DoBench  # describing does without torch
        from farm.measuring.flags import Flags

        self._device, self._do_bench = device, DoBench(device, is_scout)
        device.step_aside()
        flags: list[Flags] = []  # as inside `with torch.no_grad()`, which stopping the script leaves
        self._plot = import_plot(self._location, attribute, lambda: flags.append(Flags.capture()))
        if flags:
            flags[0].apply()

    def installed_hash(self) -> None:
        """A script is always frozen."""

    def group(self, attribute: str, params: dict[str, Any], seed: int, providers: Sequence[str] = ()) -> LoadedGroup:
        from farm.adapters.script_group import ScriptGroup

        return ScriptGroup(self._plot, params, seed, self._device, self._do_bench)


def _described(plots: dict[str, PerfReport], early_end: str | None) -> dict[str, Description]:
    notice = early_end and f"the script ended early, so any plot after this point is left out: {early_end}"
    named: dict[str, list[PerfReport]] = {}
    described = {}
    for attribute, plot in plots.items():
        settings = plot.settings
        name = str(settings.plot_name or getattr(plot.function, "__name__", "plot"))
        if any(other.function is not plot.function or plot.repeats(other) for other in named.get(name, ())):
            name += f"-{attribute.rpartition('_')[2]}"
        named.setdefault(name, []).append(plot)
        x_names = list(settings.x_names)
        looks = {
            "x_names": x_names,
            "x_label": str(settings.xlabel or ""),
            "x_log": bool(settings.x_log),
            "y_log": bool(settings.y_log),
            "line_names": dict(zip(plot.lines, map(str, settings.line_names), strict=False)),
        }
        constants = {key: spelled(value) for key, value in plot.constants.items()}
        own = PlotDescription(name, x_names, spelled(plot.points), constants, plot.lacks_arguments, looks, notice)
        dtype_names = plot.dtype_names
        parameters = [Parameter(one, "dtype" if one in dtype_names else "any") for one in (*x_names, *constants)]
        described[attribute] = Description("", parameters, False, list(plot.lines), None, plot=own)
    return described
