"""A worker's measuring processes: one for each source of a run, so that modules never mix."""

import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any

from farm.host.cores import spare_cores
from farm.host.gpus import Gpu
from farm.measuring.cuda.scrubbing import AFTER_A_PROCESS_S
from farm.measuring.protocol import Failure, Versions
from farm_workers.processes.dependencies import Read
from farm_workers.processes.environment import environment_for
from farm_workers.processes.handle import MeasuringProcess, Misfit
from farm_workers.processes.keys import OWN_INTERPRETER, Interpreter, ProcessKey
from farm_workers.processes.libraries import Libraries
from farm_workers.processes.library_server import LibraryServer
from farm_workers.processes.server_handle import ForkServer, Unhealthy

_KEPT = 4  # scouts included, so that runs which take turns need not import again
_IDLE_S = 30  # after which they end, and leave the card free
_SETTLED_S = 1  # after which the run is taken to be over
_HEALTH_S = 120
_WRAPPER_S = _INDUCTOR_S = 60
_IMPORT_FAILURE_KEPT_S = 5
_INDUCTOR = Libraries("", ["torch._dynamo", "torch._inductor.compile_fx"])  # what cannot be imported is left out


@dataclass(frozen=True)
class Opened:
    process: MeasuringProcess
    source_hash: str | None


class Pool:
    def __init__(
        self,
        gpu: Gpu | None,
        interrupt: Callable[[], None],
        wrapper: Sequence[str] = (),
        choices: dict[str, str] | None = None,
    ) -> None:
        """Its processes run under `wrapper`, and their autotuners take the `choices` of another pool's."""
        self._wrapper, self._choices = wrapper, choices
        self.versions: Versions | None = None
        self._gpu, self._interrupt = gpu, interrupt
        self.variants = 1  # of the group in hand, whose processes must all be kept
        self.between_batches: Callable[[bool], None] = lambda is_idle: None
        self.on_early_reads: Callable[[list[Read]], None] = lambda reads: None  # while a process imports its code
        self._servers: dict[Interpreter, ForkServer] = {}  # oldest first
        self._libraries = LibraryServer(gpu)
        self._with_inductor: dict[Interpreter, ForkServer] = {}  # for scouts of graphs
        self._spare: MeasuringProcess | None = None
        self._opened: dict[ProcessKey, Opened] = {}  # least recently used first
        self._import_failure: tuple[ProcessKey, Failure, float] | None = None
        self._used_at = time.monotonic()

    def prepare(self, key: ProcessKey) -> None:
        """Starts a process for the code if it has none that lives, without running any of it."""
        opened = self._opened.get(key) or self._opened.get(self._predecessor(key) or key)
        if (opened is None or not opened.process.is_running()) and not self._libraries.serving(key.script):
            self.check_health()

    def open(self, key: ProcessKey, timeout: float) -> Opened:
        """A process that has imported the code. Raises Failure if that cannot be done."""
        if key.failure:
            raise Failure("error", key.failure)
        opened = self._opened.pop(key, None) or self._take_over(key, timeout)
        if opened is None or not opened.process.is_alive:
            while len(self._opened) >= max(_KEPT, 2 * self.variants):
                self._opened.pop(next(iter(self._opened))).process.end()
            opened = self._import(key, timeout)
        self._opened[key] = opened
        return opened

    def import_inductor(self, key: ProcessKey) -> None:
        """Once for all the scouts of graphs that may follow. It returns at once."""
        if key.interpreter not in self._with_inductor:
            with suppress(OSError):
                self._with_inductor[key.interpreter] = self._new_server(key, _INDUCTOR)

    def wait_for_inductor(self, key: ProcessKey) -> None:
        if (server := self._with_inductor.get(key.interpreter)) and not (
            server.is_alive and server.is_ready(_INDUCTOR_S)
        ):
            self._with_inductor.pop(key.interpreter).close()

    @contextmanager
    def graph_scout(self, key: ProcessKey, timeout: float) -> Iterator[MeasuringProcess]:
        """A scout that the pool does not keep. Several threads may each have one, while the code's process lives."""
        own, location = None if key.interpreter == OWN_INTERPRETER else key, key.location
        try:
            process = self._start(own, self._with_inductor.get(key.interpreter))
        except Unhealthy:  # as when those imports have started CUDA, which a fork cannot use
            process = self._start(own)
        answer: Any = str | None
        try:
            process.ask(
                "open", answer, timeout, location=location, attribute=key.benchmark, is_scout=True, compiles_graphs=True
            )
            yield process
        finally:
            process.end()

    def process_to_describe(self, key: ProcessKey) -> MeasuringProcess | None:
        """One that has not started, and that the pool does not keep. Another thread may drive it.

        There is none where importing the libraries once more would only take a core from the submitter.
        """
        server = self._libraries.serving(key.script) or (self.start_server() if len(spare_cores()) > 1 else None)
        return MeasuringProcess(server, self._interrupt, spins=False) if server else None

    def check_health(self, process: MeasuringProcess | None = None) -> None:
        """Raises Unhealthy if the device fails a small computation, in this process and then in a new one."""
        process = process if process and process.is_alive else self._spare
        if process and process.is_alive:
            try:
                return process.ask("check_health", NoneType, _HEALTH_S)
            except Failure:
                process.end()
        self._spare = self._start()

    def end_all(self, but: ProcessKey | None = None) -> bool:
        """Returns whether there was any to end."""
        others = [self._opened.pop(key).process for key in list(self._opened) if key != but]
        others = [process for process in (*others, self._spare) if process and process.is_alive]
        for process in others:
            process.end()
        return bool(others)

    def close(self) -> None:
        self.end_all()
        self._libraries.close()
        self._forget_inductor()
        while self._servers:
            self._servers.popitem()[1].close(_WRAPPER_S)

    def unload(self) -> None:
        """Frees the memory of the last group."""
        processes = [opened.process for key, opened in self._opened.items() if not key.is_scout]
        for process in (one for one in processes[-self.variants :] if one.is_running()):
            try:
                process.ask("unload", NoneType, _HEALTH_S)
            except Failure:
                process.end()

    def wait_for_scrubbing(self) -> None:
        """Of the memory of processes that have just ended. Starting a new one takes longer."""
        servers = filter(None, [*self._servers.values(), *self._with_inductor.values(), self._libraries.server])
        ended_s = time.monotonic() - max(server.reaped_at for server in servers)
        if self._gpu and ended_s < AFTER_A_PROCESS_S:
            time.sleep(AFTER_A_PROCESS_S - ended_s)

    def count_alive(self) -> int:
        processes = [*(opened.process for opened in self._opened.values()), self._spare]
        return sum(1 for process in processes if process and process.is_alive)

    def in_use(self) -> set[str]:
        """The folders of sources, and the interpreters, that a process still needs."""
        folders = (key.folder for key, opened in self._opened.items() if opened.process.is_alive)
        return set(filter(None, [*folders, *(python for python, _ in (*self._servers, *self._with_inductor))]))

    def start_server(self, key: ProcessKey | None = None) -> ForkServer:
        """Returns at once, while it imports torch."""
        interpreter = key.interpreter if key else OWN_INTERPRETER
        if interpreter not in self._servers or not self._servers[interpreter].is_alive:
            # Each build has an interpreter, and each of those holds a copy of torch in memory.
            needed = {
                OWN_INTERPRETER,
                *(one.interpreter for one, opened in self._opened.items() if opened.process.is_alive),
            }
            for unused in [one for one in self._servers if one not in needed][:-_KEPT]:
                self._servers.pop(unused).close()
            self._servers[interpreter] = self._new_server(key)
        return self._servers[interpreter]

    def mark_used(self) -> None:
        self._used_at = time.monotonic()

    def end_if_idle(self) -> None:
        if is_idle := time.monotonic() - self._used_at > _IDLE_S:
            self.end_all()
            self._forget_inductor()
            for interpreter in self._servers.keys() - {OWN_INTERPRETER}:
                self._servers.pop(interpreter).close()
        if self._libraries.is_obsolete and time.monotonic() - self._used_at > _SETTLED_S:
            for key in [key for key in self._opened if key.script]:
                self._opened.pop(key).process.end()
            self._libraries.renew()
        self._libraries.look_if_ready()
        self.between_batches(is_idle)

    def _new_server(self, key: ProcessKey | None, libraries: Libraries | None = None) -> ForkServer:
        python, variant, prepared = (key.interpreter[0], key.variant, key.prepared) if key else (None, None, None)
        environment = environment_for(self._gpu, variant, prepared)
        return ForkServer(python or sys.executable, environment, self._wrapper, libraries)

    def _forget_inductor(self) -> None:
        while self._with_inductor:
            self._with_inductor.popitem()[1].close()

    def _predecessor(self, key: ProcessKey) -> ProcessKey | None:
        """An earlier run's process for the same code.

        Not after a failure, which may show only in a process's first call, nor for variants, which must start alike.
        """
        if key.variant.name or key.benchmark or key.is_scout:
            return None
        alike = (one for one in self._opened if one.run != key.run and replace(one, run=key.run) == key)
        return next((one for one in alike if not self._opened[one].process.has_failed), None)

    def _take_over(self, key: ProcessKey, timeout: float) -> Opened | None:
        if (earlier := self._predecessor(key)) is None or not self._opened[earlier].process.is_running():
            return None
        process = self._opened.pop(earlier).process
        answer: Any = str | None
        try:
            return Opened(process, process.ask("reopen", answer, timeout) or key.variant.source.bundle)
        except Failure:  # as when the module registers an operator, which can be done once
            process.end()
            return None

    def _import(self, key: ProcessKey, timeout: float) -> Opened:
        if self._import_failure:
            failed, failure, at = self._import_failure
            if failed == key and time.monotonic() - at < _IMPORT_FAILURE_KEPT_S:
                raise Failure(failure.status, failure.detail)
        source, location, process = key.variant.source, key.location, None
        answer: Any = str | None
        try:
            process = self._process_for(key)
            process.on_early_reads = self.on_early_reads
            if key.script:
                process.on_imports = functools.partial(self._libraries.take_report, key.script, key.run)
            if self._choices:
                process.ask("follow", NoneType, timeout, choices=self._choices)
            installed_hash = process.ask(
                "open", answer, timeout, location=location, attribute=key.benchmark, is_scout=key.is_scout
            )
        except Misfit:
            return self._import(key, timeout)
        except Failure as failure:
            if process:
                process.end()
            self._import_failure = (key, failure, time.monotonic())
            raise
        return Opened(process, source.bundle or installed_hash)

    def _process_for(self, key: ProcessKey) -> MeasuringProcess:
        if key.script and (server := self._libraries.serving(key.script)):
            try:
                return self._start(server=server)
            except Unhealthy as problem:  # if it is the device's fault, the plain server will meet it too
                self._libraries.give_up(str(problem))
        if key.interpreter == OWN_INTERPRETER:
            process, self._spare = self._spare if self._spare and self._spare.is_alive else self._start(), None
            return process
        try:
            return self._start(key)
        except Unhealthy as problem:  # the worker's own interpreter can use the device, or the caller finds out
            needs = "It needs Python 3.11 or later, with torch and Triton"
            what = f"the variant {key.variant.name}" if key.variant.name else "the matrix's environment"
            raise Failure("error", f"{what} cannot start: {problem}\n{needs}") from None

    def _start(self, key: ProcessKey | None = None, server: ForkServer | None = None) -> MeasuringProcess:
        try:
            process = MeasuringProcess(server or self.start_server(key), self._interrupt, spins=self._gpu is not None)
        except OSError as error:
            raise Unhealthy(f"cannot start a process: {error}") from None
        try:
            process.versions = process.ask("start", Versions, _HEALTH_S, uuid=self._gpu and self._gpu.uuid)
        except Failure as failure:
            process.end()
            raise Unhealthy(failure.detail.partition("\n")[0]) from None
        self.versions = self.versions if key else process.versions
        return process
