"""Measures groups in the worker's pool of processes, and notes where each result was measured."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

import farm
from farm.execution.attempt import Attempt
from farm.execution.card_monitor import CardMonitor
from farm.execution.executor import Answer
from farm.execution.group_runner import Finished, GroupRunner, Starting
from farm.host.gpus import driver_version
from farm.host.home import host_name
from farm.host.secrets import output_without_secrets
from farm.ledger import reuse
from farm.ledger.connection import Ledger
from farm.ledger.leases import LeaseLost
from farm.measuring.protocol import Failure, Versions
from farm.records import Environment, Group, Result, Suite
from farm_workers.processes.handle import MeasuringProcess
from farm_workers.processes.keys import ProcessKey
from farm_workers.processes.pool import Pool
from farm_workers.processes.server_handle import Unhealthy
from farm_workers.service.copying import Copier
from farm_workers.service.file_states import hash_ahead
from farm_workers.service.fingerprints import Fingerprint, Fingerprints
from farm_workers.service.graph_scouts import GraphScouts
from farm_workers.service.host_sources import HostSources
from farm_workers.service.lookahead import Lookahead
from farm_workers.service.profiling import Profiler
from farm_workers.service.searching import Searcher
from farm_workers.service.state import Stopping, WorkerState

Upcoming = Iterable[tuple[Suite, Group]]  # from the group in hand on; it can be iterated again

_LONG_STALL_S = 1  # a shorter one, as for a small import, is not worth making the measuring process wait for graphs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measured:
    attempt: Attempt
    result: Result
    environment: Environment
    choices: dict[str, str]  # of its autotuners, if it is to be profiled


def _measured(
    suite: Suite, attempt: Attempt, result: Result, environment: Environment, choices: dict[str, str]
) -> Measured:
    """Only the worker knows its own secrets, and every user of the farm can read the ledger."""
    detail = result.detail and output_without_secrets(result.detail, suite.variant(attempt.case.variant))
    return Measured(attempt, replace(result, detail=detail), environment, choices)


class Measurer:
    def __init__(self, ledger: Ledger, state: WorkerState, pool: Pool) -> None:
        self._ledger, self._state, self._pool, self._lookahead = ledger, state, pool, Lookahead(pool)
        self._graph_scouts = GraphScouts(pool)
        self._card = CardMonitor(state.slot.gpu, pool.count_alive) if state.slot.gpu else None
        self._driver_version = driver_version() if state.slot.gpu else None
        self._fingerprints = Fingerprints(state.slot.gpu, self._driver_version)
        pool.on_early_reads = hash_ahead
        self._stored: set[tuple[str, str]] = set()  # each is a run and a fingerprint
        self.sources = HostSources(ledger, state, pool, self._fingerprints)
        self.copier = Copier(ledger, pool, self._fingerprints, self.sources.key_of)
        self.searcher = Searcher(ledger)
        self.profiler = Profiler(ledger, state, pool, self.sources)

    def measure(
        self,
        run_id: str,
        suite: Suite,
        group: Group,
        attempts: list[Attempt],
        upcoming: Upcoming,
        in_turn: bool = False,
    ) -> Iterator[Starting | Measured]:
        """Every attempt is measured once."""
        waiting = list(attempts)
        try:
            executors = {}
            for name in dict.fromkeys(attempt.case.variant for attempt in attempts):
                key = self.sources.key_of(run_id, suite, suite.variant(name))
                executors[name] = _PooledExecutor(self._pool, self._lookahead, self._graph_scouts, key, suite, upcoming)
            self._pool.variants = max(1, len(suite.variants))
            with self._card.in_use() if self._card else nullcontext():
                for event in GroupRunner(executors, self._card, suite, group).measure(attempts, in_turn):
                    if isinstance(event, Finished):
                        waiting.remove(event.attempt)
                        executor = executors[event.attempt.case.variant]
                        environment = self._fingerprinted(self.environment(executor), executor, suite)
                        choices = executor.choices(suite.measure.timeout) if suite.measure.counters else {}
                        yield _measured(suite, event.attempt, event.result, environment, choices)
                    else:
                        yield event
            for executor in executors.values():
                if printed := executor.take_output():
                    log.info("%s %s printed:\n%s", suite.benchmark, group.params, printed)
        except (LeaseLost, Stopping, Unhealthy):
            raise
        except Exception as error:
            # Handing the batch back would fail again for ever. Cases that have a result keep it.
            log.exception("cannot measure %s %s", suite.benchmark, group.params)
            self._pool.end_all()
            failure = Failure("error", f"the worker could not run it: {type(error).__name__}: {error}")
            yield from (_measured(suite, one, one.failed(failure, None), self.environment(), {}) for one in waiting)

    @property
    def card(self) -> CardMonitor | None:
        return self._card

    def environment(self, executor: "_PooledExecutor | None" = None) -> Environment:
        slot, versions = self._state.slot, executor.versions if executor else self._pool.versions
        return Environment(
            host=host_name(),
            worker=slot.name,
            farm_version=farm.__version__,
            gpu_name=slot.gpu.name if slot.gpu else None,
            gpu_uuid=slot.gpu.uuid if slot.gpu else None,
            driver_version=self._driver_version,
            source_hash=executor.source_hash if executor else None,
            installed=executor.installed if executor else None,
            **(vars(versions) if versions else {}),
        )

    def _fingerprinted(self, environment: Environment, executor: "_PooledExecutor", suite: Suite) -> Environment:
        if not reuse.is_reusable(suite) or not (found := executor.fingerprint(self._fingerprints)):
            return environment
        if (entry := (executor.run, found.digest)) not in self._stored:
            self._state.persistently(lambda: reuse.add_dependencies(self._ledger, *entry, found.dependencies))
            self._stored.add(entry)
        return replace(environment, fingerprint=found.digest)


class _PooledExecutor:
    """One variant's process. While that waits for a kernel to compile, a scout looks for the next ones."""

    def __init__(
        self,
        pool: Pool,
        lookahead: Lookahead,
        graph_scouts: GraphScouts,
        key: ProcessKey,
        suite: Suite,
        upcoming: Upcoming,
    ) -> None:
        self.run, self.source_hash = key.run, key.variant.source.bundle
        self.installed = key.prepared.installed or None if key.prepared else None
        self._pool, self._lookahead, self._key, self._suite, self._upcoming = pool, lookahead, key, suite, upcoming
        self._graph_scouts = graph_scouts
        self._process: MeasuringProcess | None = None

    @property
    def is_alive(self) -> bool:
        return self._process is not None and self._process.is_alive

    @property
    def versions(self) -> Versions | None:
        if self._process:
            return self._process.versions
        return None if self._key.variant.python or self._key.variant.source.setup else self._pool.versions

    def fingerprint(self, fingerprints: Fingerprints) -> Fingerprint | None:
        key, process = self._key, self._process
        return fingerprints.of(process, key.folder, self._suite.measure, key.prepared) if process else None

    def prepare(self) -> None:
        self._pool.prepare(self._key)

    def open(self, timeout: float) -> None:
        opened = self._pool.open(self._key, timeout)
        self._process, self.source_hash = opened.process, opened.source_hash
        self._process.on_silence = self._lookahead.end_paused_scouts

    def ask(self, step: str, answer: type[Answer], timeout: float, **arguments: Any) -> Answer:
        assert self._process
        if is_about_a_case := "provider" in arguments:
            self._pool.wait_for_scrubbing()

        def scout(choices: dict[str, str]) -> Iterator[None]:
            if is_about_a_case:
                self._lookahead.note_stall(self._key, self._suite, arguments["provider"], arguments["mode"])
            started = time.monotonic()
            for is_importing in self._lookahead.scout(self._key, self._upcoming, choices):
                if is_importing and time.monotonic() - started > _LONG_STALL_S:
                    self._graph_scouts.use_idle_cores(self._key, self._upcoming)
                yield

        def before_graph() -> None:
            self._graph_scouts.note_miss(self._key, arguments.get("provider"), self._upcoming)

        return self._process.ask(step, answer, timeout, scout, before_graph, **arguments)

    def choices(self, timeout: float) -> dict[str, str]:
        with suppress(Failure):
            if self._process and self._process.is_alive:
                return self._process.ask("choices", dict[str, str], timeout)
        return {}

    def end_others(self) -> bool:
        return self._pool.end_all(but=self._key)

    def check_health(self) -> None:
        self._pool.check_health(self._process)

    def take_output(self) -> str:
        return output_without_secrets(self._process.take_output(), self._key.variant) if self._process else ""
