"""A worker's measuring processes: one for each source of a run, so that modules never mix."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType
from typing import Any

from farm.gpus import Gpu
from farm.loading import Location
from farm.records import Suite, Variant
from farm_workers.interpreters import environment_for
from farm_workers.measuring.protocol import Failure, Versions
from farm_workers.measuring.scrubbing import AFTER_A_PROCESS_S
from farm_workers.processes import ForkServer, MeasuringProcess, Unhealthy

Interpreter = tuple[str | None, tuple[tuple[str, str], ...]]  # a variant's python and env

_OWN: Interpreter = None, ()
_KEPT = 4  # scouts included, so that runs which take turns need not import again
_IDLE_S = 30  # after which they end, and leave the card free
_HEALTH_S = 120
_IMPORT_FAILURE_KEPT_S = 5


@dataclass(frozen=True)
class Code:
    run: str  # installed modules may change between runs
    variant: Variant
    folder: str | None  # where its bundle lies on this host
    plot: str | None = None  # a script is imported anew for each
    is_scout: bool = False

    def serves(self, suite: Suite) -> bool:
        return suite.variant(self.variant.name) == self.variant and self.plot in (None, suite.attribute)


@dataclass(frozen=True)
class Opened:
    process: MeasuringProcess
    source_hash: str | None


class Pool:
    def __init__(self, gpu: Gpu | None, interrupt: Callable[[], None]) -> None:
        self.versions: Versions | None = None
        self._gpu, self._interrupt = gpu, interrupt
        self.variants = 1  # of the group in hand, whose processes must all be kept
        self._servers: dict[Interpreter, ForkServer] = {}
        self._spare: MeasuringProcess | None = None
        self._opened: dict[Code, Opened] = {}  # least recently used first
        self._import_failure: tuple[Code, Failure, float] | None = None
        self._used_at = time.monotonic()

    def prepare(self, code: Code) -> None:
        """Starts a process for the code if it has none that lives, without running any of it."""
        opened = self._opened.get(code)
        if opened is None or not opened.process.is_running():
            self.check_health()

    def open(self, code: Code, timeout: float) -> Opened:
        """A process that has imported the code. Raises Failure if that cannot be done."""
        opened = self._opened.pop(code, None)
        if opened is None or not opened.process.is_alive:
            while len(self._opened) >= max(_KEPT, 2 * self.variants):
                self._opened.pop(next(iter(self._opened))).process.end()
            opened = self._import(code, timeout)
        self._opened[code] = opened
        return opened

    def check_health(self, process: MeasuringProcess | None = None) -> None:
        """Raises Unhealthy if the device fails a small computation, in this process and then in a new one."""
        process = process if process and process.is_alive else self._spare
        if process and process.is_alive:
            try:
                return process.ask("check_health", NoneType, _HEALTH_S)
            except Failure:
                process.end()
        self._spare = self._start()

    def end_all(self, but: Code | None = None) -> bool:
        """Returns whether there was any to end."""
        others = [self._opened.pop(code).process for code in list(self._opened) if code != but]
        others = [process for process in (*others, self._spare) if process and process.is_alive]
        for process in others:
            process.end()
        return bool(others)

    def unload(self) -> None:
        """Frees the memory of the last group."""
        processes = [opened.process for code, opened in self._opened.items() if not code.is_scout]
        for process in (one for one in processes[-self.variants :] if one.is_running()):
            try:
                process.ask("unload", NoneType, _HEALTH_S)
            except Failure:
                process.end()

    def wait_for_scrubbing(self) -> None:
        """Of the memory of processes that have just ended. Starting a new one takes longer."""
        ended_s = time.monotonic() - max(server.reaped_at for server in self._servers.values())
        if self._gpu and ended_s < AFTER_A_PROCESS_S:
            time.sleep(AFTER_A_PROCESS_S - ended_s)

    def count_alive(self) -> int:
        processes = [*(opened.process for opened in self._opened.values()), self._spare]
        return sum(1 for process in processes if process and process.is_alive)

    def start_server(self, variant: Variant | None = None) -> ForkServer:
        """Returns at once, while it imports torch."""
        interpreter = (variant.python, variant.env) if variant else _OWN
        if interpreter not in self._servers or not self._servers[interpreter].is_alive:
            python = interpreter[0] or sys.executable
            self._servers[interpreter] = ForkServer(python, environment_for(self._gpu, variant))
        return self._servers[interpreter]

    def mark_used(self) -> None:
        self._used_at = time.monotonic()

    def end_if_idle(self) -> None:
        if time.monotonic() - self._used_at > _IDLE_S:
            self.end_all()
            for interpreter in self._servers.keys() - {_OWN}:
                self._servers.pop(interpreter).close()

    def _import(self, code: Code, timeout: float) -> Opened:
        if self._import_failure:
            failed, failure, at = self._import_failure
            if failed == code and time.monotonic() - at < _IMPORT_FAILURE_KEPT_S:
                raise Failure(failure.status, failure.detail)
        source, process = code.variant.source, None
        location = Location(source.module, code.folder, source.root, source.packages, source.repository)
        answer: Any = str | None
        try:
            process = self._process_for(code.variant)
            installed_hash = process.ask(
                "open", answer, timeout, location=location, plot=code.plot, is_scout=code.is_scout
            )
        except Failure as failure:
            if process:
                process.end()
            self._import_failure = (code, failure, time.monotonic())
            raise
        return Opened(process, source.bundle or installed_hash)

    def _process_for(self, variant: Variant) -> MeasuringProcess:
        if (variant.python, variant.env) == _OWN:
            process, self._spare = self._spare if self._spare and self._spare.is_alive else self._start(), None
            return process
        try:
            return self._start(variant)
        except Unhealthy as problem:  # the worker's own interpreter can use the device, or the caller finds out
            needs = "It needs Python 3.11 or later, with torch and Triton"
            raise Failure("error", f"the variant {variant.name} cannot start: {problem}\n{needs}") from None

    def _start(self, variant: Variant | None = None) -> MeasuringProcess:
        try:
            process = MeasuringProcess(self.start_server(variant), self._interrupt, spins=self._gpu is not None)
        except OSError as error:
            raise Unhealthy(f"cannot start a process: {error}") from None
        try:
            process.versions = process.ask("start", Versions, _HEALTH_S, uuid=self._gpu and self._gpu.uuid)
        except Failure as failure:
            process.end()
            raise Unhealthy(failure.detail.partition("\n")[0]) from None
        self.versions = self.versions if variant else process.versions
        return process
