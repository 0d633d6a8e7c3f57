"""Imports a script written with `triton.testing.perf_report`, and finds its plots without drawing them."""

import copy
import importlib
import inspect
import math
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from farm.adapters.autotuning import compiling_side_by_side
from farm.adapters.modules import Decorators, Location, import_module, without_secrets
from farm.dtypes import is_dtype
from farm.errors import BadInput, unknown
from farm.host.secrets import HIDDEN
from farm.measuring.compat import triton_hooks

_ATTRIBUTE = re.compile(r"perf_report_(?P<runs_as>module|main)_(?P<number>\d+)")


class Reached(BaseException):
    """Stops a script, which has come as far as it is needed."""


@dataclass(frozen=True)
class PerfReport:
    """One `triton.testing.Benchmark`, with the function that it calls."""

    function: Callable[..., Any]
    settings: Any
    extra: dict[str, Any] = field(default_factory=dict)  # what the script passed to `.run()`
    save_path: str = ""  # from the working directory

    @property
    def constants(self) -> dict[str, Any]:
        return {**self.settings.args, **self.extra}

    @property
    def points(self) -> list[tuple[Any, ...]]:
        """A value for each x name."""
        count = len(self.settings.x_names)
        points = [tuple(x) if isinstance(x, list | tuple) else (x,) * count for x in self.settings.x_vals]
        if odd := [point for point in points if len(point) != count]:
            raise BadInput(f"x_vals holds {odd[0]!r}, but x_names has {count} names")
        return points

    @property
    def lines(self) -> dict[str, Any]:
        """Each line's value, by its provider's name."""
        values = list(self.settings.line_vals)
        names = [str(spelled(value)) for value in values]
        if len(set(names)) < len(names):  # as with lambdas
            names = [without_secrets(str(name)) for name in self.settings.line_names]
        return dict(zip(names, values, strict=False))

    @property
    def lacks_arguments(self) -> bool:
        given = dict.fromkeys([*self.settings.x_names, self.settings.line_arg, *self.constants])
        try:
            inspect.signature(self.function).bind(**given)
        except TypeError:
            return True
        return False

    def repeats(self, other: "PerfReport") -> bool:
        """Whether some case of each would have the same parameters and provider."""
        points = {repr(spelled(point)) for point in other.points}
        shares_a_point = any(repr(spelled(point)) in points for point in self.points)
        shares_a_line = bool(self.lines.keys() & other.lines.keys())
        return shares_a_point and shares_a_line and spelled(self.constants) == spelled(other.constants)

    def arguments(self, params: dict[str, Any], provider: str) -> dict[str, Any]:
        """The script's own objects for the values that a row spells. Any other value is from `--set`."""
        if provider not in self.lines:
            raise BadInput(unknown("line", provider, self.lines))
        own = {(name, repr(spelled(value))): value for name, value in self._values}
        given = {name: own.get((name, repr(value)), value) for name, value in params.items()}
        # This host's secret may differ from the submitter's, or be missing.
        given |= {name: value for name, value in self.constants.items() if HIDDEN in repr(params.get(name))}
        dtypes = {name: getattr(sys.modules["torch"], params[name]) for name in self.dtype_names & params.keys()}
        return given | dtypes | {self.settings.line_arg: self.lines[provider]}

    @property
    def dtype_names(self) -> set[str]:
        """The parameters whose values are all torch's dtypes, so that `--set` can name others."""
        others = {name for name, value in self._values if not is_dtype(value)}
        return {name for name, _ in self._values} - others

    @property
    def _values(self) -> list[tuple[str, Any]]:
        swept = [pair for point in self.points for pair in zip(self.settings.x_names, point, strict=True)]
        return [*swept, *self.constants.items()]


def attribute_for(runs_as: str, number: int) -> str:
    return f"perf_report_{runs_as}_{number}"


def runs_as_for(attribute: str) -> str | None:
    """None if it is no plot's."""
    parts = _ATTRIBUTE.fullmatch(attribute)
    return parts["runs_as"] if parts else None


def import_plots(
    location: Location, runs_as: str, decorators: Decorators, after_asking: Callable[[int], None]
) -> tuple[dict[str, PerfReport], BaseException | None]:
    """By attribute, with the error that ended the script early, if it had asked for a plot by then."""
    plots, early_end = _run_script(location, runs_as, decorators, after_asking)
    return {attribute_for(runs_as, number): plot for number, plot in enumerate(plots, 1)}, early_end


def import_plot(
    location: Location, attribute: str, decorators: Decorators, on_reaching: Callable[[], None]
) -> PerfReport:
    """Stops the script where it asks for this plot, since it may go on to change what the function reads."""
    parts = _ATTRIBUTE.fullmatch(attribute)
    assert parts
    number = int(parts["number"])

    def stop_if_reached(asked: int) -> None:
        if asked >= number:
            on_reaching()
            raise Reached

    plots, early_end = _run_script(location, parts["runs_as"], decorators, stop_if_reached)
    if len(plots) < number:
        raise early_end or BadInput("the script asks for fewer plots here than where it was submitted")
    return plots[number - 1]


def _run_script(
    location: Location, runs_as: str, decorators: Decorators, after_asking: Callable[[int], None]
) -> tuple[list[PerfReport], BaseException | None]:
    mark_type = importlib.import_module("triton.testing").Mark
    made: list[Any] = []
    asked: list[PerfReport] = []
    initialise, own_options = mark_type.__init__, triton_hooks.perf_report_options()

    def initialise_and_note(mark: Any, *args: Any, **kwargs: Any) -> None:
        initialise(mark, *args, **kwargs)
        made.append(mark)

    def only_note(
        mark: Any, show_plots: Any = False, print_data: Any = False, save_path: Any = "", *_: Any, **options: Any
    ) -> None:
        extra = {name: value for name, value in options.items() if name not in own_options}
        asked.extend(_plots_of(mark, extra, save_path and os.path.relpath(save_path)))
        after_asking(len(asked))

    mark_type.__init__, mark_type.run = initialise_and_note, only_note
    early_end = None
    try:
        with compiling_side_by_side():
            import_module(location, runs_as == "main", decorators)
    except (Exception, SystemExit, Reached) as error:
        if not asked:
            raise
        early_end = error if isinstance(error, Exception) else None
    return asked or [plot for mark in made for plot in _plots_of(mark, {})], early_end


def spelled(value: Any) -> Any:
    """As JSON, the same in every process, and without secrets."""
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [spelled(item) for item in value]
    if isinstance(value, dict):
        return {key: spelled(item) for key, item in sorted((str(key), item) for key, item in value.items())}
    if type(value) is str:
        return without_secrets(value)
    if type(value) in (int, bool, type(None)) or (type(value) is float and math.isfinite(value)):
        return value
    text = getattr(value, "__name__", None) or str(value)
    return re.sub(r" at 0x[0-9a-f]+", "", without_secrets(text)).removeprefix("torch.")[:200]


def _plots_of(mark: Any, extra: dict[str, Any], save_path: str | None = None) -> list[PerfReport]:
    several = [mark.benchmarks] if hasattr(mark.benchmarks, "x_names") else mark.benchmarks
    return [PerfReport(mark.fn, _as_it_is_now(settings), extra, save_path or "") for settings in several]


def _as_it_is_now(settings: Any) -> Any:
    kept = copy.copy(settings)
    vars(kept).update({name: copy.copy(one) for name, one in vars(settings).items() if isinstance(one, list | dict)})
    return kept
