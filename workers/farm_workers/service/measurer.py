"""Measures groups in the worker's pool of processes, and notes where each result was measured."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import farm
from farm.errors import Unavailable
from farm.execution.attempt import Attempt
from farm.execution.card_monitor import CardMonitor
from farm.execution.executor import Answer
from farm.execution.group_runner import Finished, GroupRunner, Starting
from farm.host.gpus import driver_version
from farm.host.home import folder, host_name
from farm.host.secrets import text_without_secrets
from farm.ledger import runs
from farm.ledger.connection import Ledger
from farm.ledger.leases import LeaseLost
from farm.measuring.protocol import Failure, Versions
from farm.records import Environment, Group, Result, Suite
from farm.sources import bundle
from farm_workers.processes.handle import MeasuringProcess, Unhealthy
from farm_workers.processes.pool import Pool, ProcessKey
from farm_workers.service.graph_scouts import GraphScouts
from farm_workers.service.lookahead import Lookahead
from farm_workers.service.state import Stopping, WorkerState

Upcoming = Iterable[tuple[Suite, Group]]  # from the group in hand on; it can be iterated again

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measured:
    attempt: Attempt
    result: Result
    environment: Environment


class Measurer:
    def __init__(self, ledger: Ledger, state: WorkerState, pool: Pool) -> None:
        self._ledger, self._state, self._pool, self._lookahead = ledger, state, pool, Lookahead(pool)
        self._graph_scouts = GraphScouts(pool)
        self._card = CardMonitor(state.slot.gpu, pool.count_alive) if state.slot.gpu else None
        self._folder_of: Callable[[str, str | None], str | None] = functools.lru_cache(64)(self._unpack)
        self._driver_version = driver_version() if state.slot.gpu else None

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
                variant = suite.variant(name)
                key = ProcessKey.of(run_id, suite, variant, self._folder_of(run_id, variant.source.bundle))
                executors[name] = _PooledExecutor(self._pool, self._lookahead, self._graph_scouts, key, suite, upcoming)
            self._pool.variants = max(1, len(suite.variants))
            with self._card.in_use() if self._card else nullcontext():
                for event in GroupRunner(executors, self._card, suite, group).measure(attempts, in_turn):
                    if isinstance(event, Finished):
                        waiting.remove(event.attempt)
                        executor = executors[event.attempt.case.variant]
                        yield Measured(event.attempt, event.result, self.environment(executor))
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
            yield from (Measured(one, one.failed(failure, None), self.environment()) for one in waiting)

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
            **(vars(versions) if versions else {}),
        )

    def _unpack(self, run_id: str, digest: str | None) -> str | None:
        if digest is None:
            return None
        frozen = self._state.persistently(lambda: runs.read_bundle(self._ledger, run_id, digest))
        try:
            return str(bundle.unpack(frozen, folder("sources")))
        except (OSError, Unavailable) as error:
            raise Unhealthy(f"cannot unpack a run's sources: {error}") from None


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
        self.source_hash = key.variant.source.bundle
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
        return None if self._key.variant.python else self._pool.versions

    def prepare(self) -> None:
        self._pool.prepare(self._key)

    def open(self, timeout: float) -> None:
        opened = self._pool.open(self._key, timeout)
        self._process, self.source_hash = opened.process, opened.source_hash

    def ask(self, step: str, answer: type[Answer], timeout: float, **arguments: Any) -> Answer:
        assert self._process
        if is_about_a_case := "provider" in arguments:
            self._pool.wait_for_scrubbing()

        def scout(choices: dict[str, str]) -> Iterable[None]:
            if is_about_a_case:
                self._lookahead.note_stall(self._key, self._suite, arguments["provider"], arguments["mode"])
            return self._lookahead.scout(self._key, self._upcoming, choices)

        def before_graph() -> None:
            self._graph_scouts.note_miss(self._key, arguments.get("provider"), self._upcoming)
            self._pool.wait_for_scrubbing()

        return self._process.ask(step, answer, timeout, scout, before_graph, **arguments)

    def end_others(self) -> bool:
        return self._pool.end_all(but=self._key)

    def check_health(self) -> None:
        self._pool.check_health(self._process)

    def take_output(self) -> str:
        return text_without_secrets(self._process.take_output(), self._key.variant.env) if self._process else ""
