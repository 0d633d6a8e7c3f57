"""Learns a module's benchmarks by importing it in a child process, where it can print or crash harmlessly."""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from farm.adapters.dependencies import is_unchanged
from farm.adapters.interface import Description
from farm.errors import BadInput
from farm.host import home
from farm.host.secrets import environment_for_users_code
from farm.sources.bundle import mentions, unpack
from farm.sources.describe_process import Report
from farm.sources.resolve import Code, location_of

Settings = tuple[tuple[str, str], ...]  # environment variables

_IMPORT_TIMEOUT_S = 600  # a module may build an extension as it loads
_REPORTS_KEPT = 64

_reports: dict[object, Report] = {}  # least recently used first


class CannotImportHere(Exception):
    """This host lacks a module or a GPU that a worker may have."""


def describe(code: Code, settings: Settings = ()) -> dict[str, Description]:
    """The module's benchmarks by attribute. It is imported again only if something that it depends on has changed."""
    environment = environment_for_users_code() | dict(settings)
    key = code.source, frozenset(environment.items()), None if code.bundle else Path.cwd()
    report = _reports.pop(key, None)
    if report is None or not is_unchanged(report.stamps):
        report = _import(code, environment)
    _reports[key] = report
    for old in list(_reports)[:-_REPORTS_KEPT]:
        _reports.pop(old, None)
    return report.benchmarks


def _import(code: Code, environment: dict[str, str]) -> Report:
    """A bundle is imported frozen, as the workers will see it."""
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        # An extension that is built on import is built where this host's workers will look for it.
        builds = code.bundle is not None and mentions(code.bundle, b"cpp_extension")
        folder = unpack(code.bundle, home.folder("sources") if builds else Path(scratch)) if code.bundle else None
        reply = Path(scratch, "report.json")
        request = msgspec.json.encode([location_of(code.source, str(folder) if folder else None), builds]).decode()
        command = [sys.executable, "-P", "-m", "farm.sources.describe_process", str(reply), request]
        quiet = subprocess.DEVNULL
        try:
            child = subprocess.run(
                command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet, timeout=_IMPORT_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise BadInput(f"importing {code.source.module} took over {_IMPORT_TIMEOUT_S} s") from None
        if not reply.exists():
            raise BadInput(f"importing {code.source.module} ended the process, with status {child.returncode}")
        report = msgspec.json.decode(reply.read_bytes(), type=Report)
    if report.problem is None:
        return report
    problem = report.problem.replace(str(folder), str(code.origin)) if folder else report.problem
    if report.host_lacks_something:
        raise CannotImportHere(problem)
    if "FileNotFoundError" in problem:
        problem += "\nIt is imported from a frozen copy. If the file exists, list it in the matrix's `sources`."
    raise BadInput(f"importing {code.source.module} failed: {problem}")
