"""Learns a module's benchmarks by importing it in a child process, where it can print or crash harmlessly."""

import hashlib
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import msgspec

from farm.adapters.interface import Description
from farm.errors import BadInput, Unavailable
from farm.host import cache
from farm.host.home import host_name
from farm.host.processes import kill_descendants
from farm.host.secrets import environment_for_users_code, text_without_secrets
from farm.records import Source
from farm.sources.bundle import python_code, unpack
from farm.sources.describe_process import ImportRequest, Report
from farm.sources.resolve import Code, location_of
from farm.sources.setups.commands import SetupFailed
from farm.sources.setups.once import Attempt
from farm.sources.setups.prepared import Prepared
from farm.text.words import cause

Settings = tuple[tuple[str, str], ...]  # environment variables

_IMPORT_TIMEOUT_S = 600  # a module may build an extension as it loads
_PRUNING_PAUSE_S = 60
_POLL_MS = 20
# A shell changes these by itself, and farm gives a worker the last two.
_INCIDENTAL = ("_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "FARM_HOME", "OMP_NUM_THREADS")
_SLOW_TO_IMPORT = re.compile(rb"^(?:import|from) (torch|triton)\b", re.MULTILINE)


class CannotImportHere(Exception):
    """This host lacks a module or a GPU that a worker may have."""


class CannotSetUpHere(CannotImportHere):
    """Its install or its build has failed on this host."""


class _FoundElsewhere(Exception):
    def __init__(self, benchmarks: bytes) -> None:
        self.benchmarks = benchmarks


def circumstances(has_gpu: bool) -> str:
    """Processes that agree on this find the same plots in a script."""
    variables = sorted(item for item in environment_for_users_code().items() if item[0] not in _INCIDENTAL)
    return hashlib.sha256(ascii([host_name(), os.getuid(), sys.prefix, has_gpu, variables]).encode()).hexdigest()[:32]


class Describer:
    """Each import is in a new fork of a process that keeps torch and Triton loaded. Threads may share it."""

    def __init__(self) -> None:
        self._idle: list[_ForkServer] = []
        self._elsewhere: dict[Source, Callable[[], bytes | None]] = {}

    @contextmanager
    def also_asking(self, source: Source, elsewhere: Callable[[], bytes | None]) -> Iterator[None]:
        """An import of this source is given up as soon as `elsewhere` has its benchmarks, in JSON."""
        self._elsewhere[source] = elsewhere
        try:
            yield
        finally:
            del self._elsewhere[source]

    def describe(self, code: Code, settings: Settings = (), attempt: Attempt | None = None) -> dict[str, Description]:
        """The module's benchmarks by attribute. A bundle is imported frozen, as the workers will see it."""
        setup = code.source.setup
        if setup is None or setup.python:  # another interpreter may lack farm
            return self._describe(code, settings)
        from farm.sources.setups.preparing import prepare

        attempt = attempt or Attempt(lambda _: None)
        with ExitStack() as in_use:
            try:
                prepared = prepare(setup, code.bundle, attempt, in_use)
            except SetupFailed as failure:  # the workers may fare better, and their rows will say if not
                with suppress(BadInput, CannotImportHere):
                    found = self._describe(code, settings)
                    attempt.notify(f"On this host, {cause(str(failure))}")
                    return found
                raise CannotSetUpHere(str(failure)) from None
            return self._describe(code, (*settings, *setup.env), prepared)

    def _describe(self, code: Code, settings: Settings, prepared: Prepared | None = None) -> dict[str, Description]:
        text = python_code(code.bundle) if code.bundle else b""
        preloaded = {name.decode() for name in _SLOW_TO_IMPORT.findall(text)} if code.bundle else {"torch", "triton"}
        with tempfile.TemporaryDirectory(prefix="farm-") as scratch, ExitStack() as in_use:
            # An extension that is built on import is built where this host's workers will look for it.
            builds, folder, parent = b"cpp_extension" in text, prepared and prepared.folder, Path(scratch)
            if code.bundle and not folder:
                if builds:
                    parent = in_use.enter_context(cache.Entry("sources", code.bundle.digest)).path.parent
                    cache.prune(_PRUNING_PAUSE_S)
                folder = str(unpack(code.bundle, parent))
            reply, location = Path(scratch, "report.json"), location_of(code.source, folder or None)
            location = prepared.applied_to(location) if prepared else location
            request = ImportRequest(location, builds, sorted(preloaded), str(reply))
            try:
                status = self._ask(request, settings, prepared, lambda: self._look_elsewhere(code.source))
            except _FoundElsewhere as found:
                return msgspec.json.decode(found.benchmarks, type=dict[str, Description])
            if not reply.exists():
                raise BadInput(f"importing {code.source.module} ended the process, with status {status}")
            report = msgspec.json.decode(reply.read_bytes(), type=Report)
        if report.problem is None:
            return report.benchmarks
        problem = report.problem.replace(folder, str(code.origin)) if folder else report.problem
        problem = text_without_secrets(problem, settings, location.arguments)
        if report.host_lacks_something:
            raise CannotImportHere(problem)
        if "FileNotFoundError" in problem:
            problem += "\nIt is imported from a frozen copy. If the file exists, list it in the matrix's `sources`."
        raise BadInput(f"importing {code.source.module} failed: {problem}")

    def close(self, keep: int = 0) -> None:
        """Ends its processes, but for the last used. It starts others if it is used again."""
        while len(self._idle) > keep:
            self._idle.pop(0).close()

    def _look_elsewhere(self, source: Source) -> None:
        with suppress(Unavailable):
            if (elsewhere := self._elsewhere.get(source)) and (found := elsewhere()):
                raise _FoundElsewhere(found)

    def _ask(
        self, request: ImportRequest, settings: Settings, prepared: Prepared | None, meanwhile: Callable[[], None]
    ) -> int:
        environment, server = environment_for_users_code() | dict(settings), None
        if prepared:  # its packages may be pruned afterwards, so the process is not kept
            with closing(_ForkServer(prepared.variables(environment), prepared.python)) as own:
                return own.ask(request, meanwhile)
        with suppress(IndexError):
            while not (server := self._idle.pop()).serves(environment):
                server.close()
                server = None
        server = server or _ForkServer(environment)
        try:
            status = server.ask(request, meanwhile)
        except BaseException:
            server.close()
            raise
        self._idle.append(server)
        return status


class _ForkServer:
    def __init__(self, environment: dict[str, str], python: str = sys.executable) -> None:
        self._environment, self._folder = environment, Path.cwd()
        command, pipe = [python, "-P", "-m", "farm.sources.describe_process"], subprocess.PIPE
        self._process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)

    def serves(self, environment: dict[str, str]) -> bool:
        return (environment, Path.cwd()) == (self._environment, self._folder) and self._process.poll() is None

    def ask(self, request: ImportRequest, meanwhile: Callable[[], None]) -> int:
        """Returns the status that the fork ended with."""
        requests, statuses = self._process.stdin, self._process.stdout
        assert requests and statuses
        with suppress(BrokenPipeError):
            requests.write(msgspec.json.encode(request) + b"\n")
            requests.flush()
        waiting = select.poll()
        waiting.register(statuses, select.POLLIN)
        deadline = time.monotonic() + _IMPORT_TIMEOUT_S
        while not waiting.poll(_POLL_MS):
            if time.monotonic() > deadline:
                raise BadInput(f"importing {request.location.module} took over {_IMPORT_TIMEOUT_S} s")
            meanwhile()
        return int(statuses.readline() or self._process.wait())

    def close(self) -> None:
        if self._process.poll() is None:
            kill_descendants(self._process.pid)
        with suppress(BrokenPipeError), self._process:
            self._process.kill()
