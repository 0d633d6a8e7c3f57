"""Learns a module's benchmarks by importing it in a child process, where it can print or crash harmlessly."""

import inspect
import os
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from farm import home, scripts
from farm.api import Benchmark, Skip
from farm.errors import BadInput
from farm.extensions import guard_builds
from farm.loading import Location, benchmarks_in, import_module
from farm.parameters import Parameter, parameters_of
from farm.secrets import environment_for_users_code
from farm.sources.bundle import mentions, unpack
from farm.sources.resolve import Code

Settings = tuple[tuple[str, str], ...]  # environment variables

_IMPORT_TIMEOUT_S = 600  # a module may build an extension as it loads
_NO_GPU_WORDS = ("cuda", "nvidia", "gpu", "active drivers")


class Signature(msgspec.Struct, frozen=True):
    parameters: list[Parameter]
    takes_others: bool


class PlotDescription(msgspec.Struct, frozen=True):
    name: str
    x_names: list[str]
    points: list[list[Any]]
    constants: dict[str, Any]
    lacks_arguments: bool
    looks: dict[str, Any]  # as `Run.plots` holds them
    notice: str | None


class Description(msgspec.Struct, frozen=True):
    summary: str
    parameters: list[Parameter]
    takes_other_parameters: bool
    providers: list[str]
    reference: str | None
    signatures: dict[str, Signature] = {}  # of the providers, where they can be read
    plot: PlotDescription | None = None


class CannotImportHere(Exception):
    """This host lacks a module or a GPU that a worker may have."""


class _Report(msgspec.Struct):
    benchmarks: dict[str, Description] = {}
    problem: str | None = None
    host_lacks_something: bool = False


def describe(code: Code, settings: Settings = ()) -> dict[str, Description]:
    """The module's benchmarks by attribute. A bundle is imported frozen, as the workers will see it."""
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        # An extension that is built on import is built where this host's workers will look for it.
        builds = code.bundle is not None and mentions(code.bundle, b"cpp_extension")
        folder = unpack(code.bundle, home.folder("sources") if builds else Path(scratch)) if code.bundle else None
        reply = Path(scratch, "report.json")
        location = Location(code.source.module, str(folder) if folder else None, code.source.root, code.source.packages)
        orders = msgspec.json.encode([location, code.source.runs_as, builds]).decode()
        command = [sys.executable, "-P", "-m", "farm.sources.describe", str(reply), orders]
        environment = environment_for_users_code() | dict(settings)
        quiet = subprocess.DEVNULL
        try:
            child = subprocess.run(
                command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet, timeout=_IMPORT_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise BadInput(f"importing {code.source.module} took over {_IMPORT_TIMEOUT_S} s") from None
        if not reply.exists():
            raise BadInput(f"importing {code.source.module} ended the process, with status {child.returncode}")
        report = msgspec.json.decode(reply.read_bytes(), type=_Report)
    if report.problem is None:
        return report.benchmarks
    problem = report.problem.replace(str(folder), str(code.origin)) if folder else report.problem
    if report.host_lacks_something:
        raise CannotImportHere(problem)
    if "FileNotFoundError" in problem:
        problem += "\nIt is imported from a frozen copy. If the file exists, list it in the matrix's `sources`."
    raise BadInput(f"importing {code.source.module} failed: {problem}")


def _report(location: Location, runs_as: str | None, builds: bool) -> _Report:
    root = location.folder
    try:
        if builds:
            guard_builds(root)
        if runs_as is None:
            return _Report({name: _described(one) for name, one in benchmarks_in(import_module(location)).items()})
        plots, early_end = scripts.import_plots(location, runs_as)
        return _Report(
            _described_plots(plots, _in_one_line(early_end, root).replace(f"{root}/", "") if early_end else None)
        )
    except BaseException as error:
        lacks_gpu = not _is_a_mistake_in(root, error) and any(word in str(error).lower() for word in _NO_GPU_WORDS)
        lacks = isinstance(error, ModuleNotFoundError | Skip) or lacks_gpu
        return _Report(problem=_in_one_line(error, root), host_lacks_something=lacks)


def _described(benchmark: Benchmark) -> Description:
    signatures = {}
    for name, provider in benchmark.providers.items():
        with suppress(ValueError, TypeError):  # as for one of torch's own functions
            signatures[name] = Signature(*parameters_of(provider.function))
    summary = (inspect.getdoc(benchmark.make_inputs) or "").partition("\n")[0]
    parameters = parameters_of(benchmark.make_inputs)
    return Description(summary, *parameters, list(benchmark.providers), benchmark.reference_name, signatures)


def _described_plots(plots: dict[str, scripts.Plot], early_end: str | None) -> dict[str, Description]:
    notice = early_end and f"the script ended early, so any plot after this point is left out: {early_end}"
    named: dict[str, list[scripts.Plot]] = {}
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
        constants = {key: scripts.spelled(value) for key, value in plot.constants.items()}
        own = PlotDescription(
            name, x_names, scripts.spelled(plot.points), constants, plot.lacks_arguments, looks, notice
        )
        dtype_names = plot.dtype_names
        parameters = [Parameter(one, "dtype" if one in dtype_names else "any") for one in (*x_names, *constants)]
        described[attribute] = Description("", parameters, False, list(plot.lines), None, plot=own)
    return described


def _is_a_mistake_in(root: str | None, error: BaseException) -> bool:
    if isinstance(error, ImportError):
        return bool(root and (error.path or "").startswith(root))
    return isinstance(error, SyntaxError | NameError | FileNotFoundError)


def _in_one_line(error: BaseException, root: str | None) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if root and root in frame.filename]
    place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {str(error)[:2000]}"


if __name__ == "__main__":
    reply_path, given = sys.argv[1:]
    del sys.argv[1:]
    Path(reply_path).write_bytes(
        msgspec.json.encode(_report(*msgspec.json.decode(given, type=tuple[Location, str | None, bool])))
    )
    os._exit(0)  # waits neither for the module's threads nor for torch to unload
