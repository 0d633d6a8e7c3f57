"""Learns a module's benchmarks by importing it in a child process, where it can print or crash harmlessly."""

import inspect
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import msgspec

from farm.api import Skip
from farm.errors import BadInput
from farm.loading import benchmarks_in, import_module
from farm.parameters import Parameter, parameters_of
from farm.sources.bundle import unpack
from farm.sources.resolve import Code

_IMPORT_TIMEOUT_S = 600  # a module may build an extension as it loads
_NO_GPU_WORDS = ("cuda", "nvidia", "gpu", "active drivers")


class Description(msgspec.Struct, frozen=True):
    summary: str
    parameters: list[Parameter]
    takes_other_parameters: bool
    providers: list[str]
    reference: str | None


class CannotImportHere(Exception):
    """This host lacks a module or a GPU that a worker may have."""


class _Report(msgspec.Struct):
    benchmarks: dict[str, Description] = {}
    problem: str | None = None
    host_lacks_something: bool = False


def describe(code: Code) -> dict[str, Description]:
    """The module's benchmarks by attribute. A bundle is imported frozen, as the workers will see it."""
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        folder = unpack(code.bundle, Path(scratch)) if code.bundle else None
        reply = Path(scratch, "report.json")
        root = [str(folder / code.source.root)] if folder else []
        command = [sys.executable, "-P", "-m", "farm.sources.describe", str(reply), code.source.module, *root]
        environment = {name: value for name, value in os.environ.items() if name != "FARM_URL"}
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


def _report(module: str, root: str | None = None) -> _Report:
    try:
        found = benchmarks_in(import_module(module, root))
    except BaseException as error:
        lacks_gpu = not _is_a_mistake_in(root, error) and any(word in str(error).lower() for word in _NO_GPU_WORDS)
        lacks = isinstance(error, ModuleNotFoundError | Skip) or lacks_gpu
        return _Report(problem=_in_one_line(error, root), host_lacks_something=lacks)
    return _Report(
        {
            name: Description(
                (inspect.getdoc(benchmark.make_inputs) or "").partition("\n")[0],
                *parameters_of(benchmark.make_inputs),
                list(benchmark.providers),
                benchmark.reference_name,
            )
            for name, benchmark in found.items()
        }
    )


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
    reply_path, *location = sys.argv[1:]
    del sys.argv[1:]
    Path(reply_path).write_bytes(msgspec.json.encode(_report(*location)))
    os._exit(0)  # waits neither for the module's threads nor for torch to unload
