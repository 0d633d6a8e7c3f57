"""A script. Each of its `perf_report` plots is a benchmark, and so are all of the calls that it times outside them."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm.adapters.interface import Description, LoadedGroup, PlotDescription
from farm.adapters.modules import Location, without_secrets
from farm.adapters.perf_report import PerfReport, Reached, import_plot, import_plots, spelled
from farm.adapters.timed_calls.messages import BESIDE_PLOTS, MADE_UP, WHOLE, Outcome
from farm.measuring.tracebacks import in_one_line
from farm.parameters import Parameter

if TYPE_CHECKING:
    from farm.measuring.devices import Device

_ITS_CALLS = Description("", [], False, [], None)


class Script:
    serves_one_benchmark = True  # it is stopped where it asks for that plot

    def __init__(self, location: Location, runs_as: str) -> None:
        self._location, self._runs_as = location, runs_as

    def describe(self) -> dict[str, Description]:
        """Nothing is timed. A script that shows no sign of a plot by its first timed call is stopped there."""
        from farm.adapters.timed_calls.timers import TimedCall, Timers

        own: dict[str, Description] = {}
        asked: list[int] = []

        def note(_: TimedCall) -> Outcome:
            main = Path(getattr(sys.modules["__main__"], "__file__", ""))
            if self._runs_as == "main" and b"perf_report" not in main.read_bytes() and not asked:
                raise Reached
            own[BESIDE_PLOTS] = _ITS_CALLS
            return MADE_UP

        decorators = Timers(note, None, self._location.timed_by).install(self._location.name)
        try:
            plots, early_end = import_plots(self._location, self._runs_as, decorators, asked.append)
        except Reached:
            return {WHOLE: _ITS_CALLS}
        root = self._location.folder
        return _described(plots, in_one_line(early_end, root).replace(f"{root}/", "") if early_end else None) | own

    def open(self, attribute: str, device: "Device", is_scout: bool) -> None:
        from farm.adapters.script_group import LineTimers  # describing does without torch
        from farm.measuring.flags import Flags

        if attribute in (WHOLE, BESIDE_PLOTS):
            return  # it runs in a step of its own
        self._device, self._timers = device, LineTimers(device, is_scout, self._location)
        device.step_aside()
        attribute = self._location.plot or attribute
        flags: list[Flags] = []  # as inside `with torch.no_grad()`, which stopping the script leaves
        self._plot = import_plot(
            self._location, attribute, self._timers.decorators, lambda: flags.append(Flags.capture())
        )
        if flags:
            flags[0].apply()

    def installed_hash(self) -> None:
        """A script is always frozen."""

    def group(self, attribute: str, params: dict[str, Any], seed: int, providers: Sequence[str] = ()) -> LoadedGroup:
        from farm.adapters.script_group import ScriptGroup

        return ScriptGroup(self._plot, params, seed, self._device, self._timers)


def _described(plots: dict[str, PerfReport], early_end: str | None) -> dict[str, Description]:
    notice = (
        early_end and f"the script ended early, so any plot after this point is left out: {without_secrets(early_end)}"
    )
    named: dict[str, list[PerfReport]] = {}
    described = {}
    for attribute, plot in plots.items():
        settings = plot.settings
        function = str(getattr(plot.function, "__name__", "plot"))
        name = title = without_secrets(str(settings.plot_name or function))
        if any(other.function is not plot.function or plot.repeats(other) for other in named.get(name, ())):
            name += f"-{attribute.rpartition('_')[2]}"
        named.setdefault(name, []).append(plot)
        x_names = list(settings.x_names)
        looks = {
            "x_names": x_names,
            "x_label": str(settings.xlabel or ""),
            "x_log": bool(settings.x_log),
            "y_log": bool(settings.y_log),
            "line_names": dict(zip(plot.lines, map(without_secrets, map(str, settings.line_names)), strict=False)),
        }
        if plot.save_path:  # of a folder outside the working directory, only the name means anything elsewhere
            folder = Path(plot.save_path).name.lstrip(".") if plot.save_path.startswith("..") else plot.save_path
            looks["csv"] = Path(folder, f"{settings.plot_name}.csv").as_posix()
        constants = {key: spelled(value) for key, value in plot.constants.items()}
        points = spelled(plot.points)
        own = PlotDescription(name, x_names, points, constants, plot.lacks_arguments, looks, notice, title, function)
        dtype_names = plot.dtype_names
        parameters = [Parameter(one, "dtype" if one in dtype_names else "any") for one in (*x_names, *constants)]
        described[attribute] = Description("", parameters, False, list(plot.lines), None, plot=own)
    return described
