"""Runs' sources as this host has them: unpacked, and where they ask for it, with an environment and a build.

Those are made in threads, so that the card can serve other runs meanwhile.
"""

import logging
import threading
import time
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from farm.errors import BadInput, Unavailable
from farm.host import cache
from farm.host.home import folder
from farm.ledger import runs, summaries
from farm.ledger.connection import Ledger
from farm.ledger.leases import Lease
from farm.records import RunRecord, Setup, Source, Suite, Variant
from farm.sources import bundle
from farm.sources.setups.commands import SetupFailed
from farm.sources.setups.once import Attempt
from farm.sources.setups.prepared import Prepared
from farm.sources.setups.preparing import prepare
from farm_workers.processes.keys import ProcessKey
from farm_workers.processes.pool import Pool
from farm_workers.processes.server_handle import Unhealthy
from farm_workers.service.fingerprints import Fingerprints
from farm_workers.service.state import WorkerState

_UNPACKED_KEPT_S = 30
_PREPARED_KEPT_S = 600  # its run's next turn may be a long way off
_LOOKING_S = 5  # for what the host has made already
_PRUNING_PAUSE_S = 60
_WATCH_EVERY_S = 0.5

log = logging.getLogger(__name__)


@dataclass
class _Held:
    """What the cache must keep for a run."""

    kept_s: float
    attempt: str = ""
    folder: str | None = None
    prepared: Prepared | None = None
    failure: str | None = None
    was_ended: bool = False  # with its run, which may be retried at any moment
    in_use: ExitStack = field(default_factory=ExitStack)
    used_at: float = field(default_factory=time.monotonic)
    is_done: threading.Event = field(default_factory=threading.Event)
    has_looked: threading.Event = field(default_factory=threading.Event)  # so it is done, or will take a while
    note: str | None = None


class HostSources:
    def __init__(self, ledger: Ledger, state: WorkerState, pool: Pool, fingerprints: Fingerprints) -> None:
        self._ledger, self._state, self._pool, self._fingerprints = ledger, state, pool, fingerprints
        self._held: dict[tuple[str, Setup | None, str | None], _Held] = {}  # by run, setup and bundle
        self._note: str | None = None
        self._released_at = self._pruned_at = float("-inf")
        self._may_have_grown = False
        pool.between_batches = self._release

    def are_ready(self, run: RunRecord, lease: Lease, patience_s: float) -> bool:
        """Begins the setups that the batch needs. One that has failed is ready too, and `retry` begins it again."""
        self._release(False)
        suites = (run.suites[index] for index in {group.suite for group in lease.batch.groups})
        sources = [one.source for suite in suites for one in suite.every_variant if one.source.setup]
        attempt = f"{run.id}:{max(lease.generations.values(), default=0)}"
        needed = [self._begin(run.id, source, attempt) for source in sources]
        for held in needed:
            if not (held.has_looked.wait(_LOOKING_S) and held.is_done.wait(patience_s)) or held.was_ended:
                self._state.note = self._note = held.note
                return False
        return True

    def key_of(self, run: str, suite: Suite, variant: Variant) -> ProcessKey:
        source = variant.source
        if source.setup is None:
            return ProcessKey.of(run, suite, variant, self._unpacked(run, source.bundle))
        while not (held := self._begin(run, source)).is_done.wait(0.1) or held.was_ended:
            self._state.interrupt()
        sources = held.folder if source.setup.build else self._unpacked(run, source.bundle)
        return ProcessKey.of(run, suite, variant, sources, held.prepared, held.failure)

    def hold(self, run: str, digest: str) -> str:
        """The folder for these sources, without unpacking them."""
        return str(self._entry(run, digest).folder)

    def _entry(self, run: str, digest: str) -> _Held:
        if (held := self._held.get((run, None, digest))) is None:
            held = _Held(_UNPACKED_KEPT_S)
            held.folder = str(held.in_use.enter_context(cache.Entry("sources", digest)).path)
            self._held[run, None, digest], self._may_have_grown = held, True
        held.used_at = time.monotonic()
        return held

    def _unpacked(self, run: str, digest: str | None) -> str | None:
        if digest is None:
            return None
        try:
            if not (held := self._entry(run, digest)).is_done.is_set():
                frozen = self._read(run, digest)
                self._fingerprints.note_bundle(frozen, str(bundle.unpack(frozen, folder("sources"))))
                held.is_done.set()
        except (OSError, Unavailable) as error:
            raise Unhealthy(f"cannot unpack a run's sources: {error}") from None
        return held.folder

    def _read(self, run: str, digest: str) -> bundle.Bundle:
        return self._state.persistently(lambda: runs.read_bundle(self._ledger, run, digest))

    def _begin(self, run: str, source: Source, attempt: str | None = None) -> _Held:
        assert source.setup
        digest = source.bundle if source.setup.build else None
        held = self._held.get((run, source.setup, digest))
        if held is None or held.was_ended or (held.failure and attempt not in (None, held.attempt)):
            frozen = self._read(run, digest) if digest else None
            if held:
                held.in_use.close()
            held = self._held[run, source.setup, digest] = _Held(_PREPARED_KEPT_S, attempt or run)
            threading.Thread(target=self._prepare, args=(run, held, source.setup, frozen), daemon=True).start()
        held.used_at = time.monotonic()
        return held

    def _prepare(self, run: str, held: _Held, setup: Setup, frozen: bundle.Bundle | None) -> None:
        def notify(message: str) -> None:
            log.info("%s", message)
            held.note = message
            held.has_looked.set()

        attempt = Attempt(notify, held.attempt)
        threading.Thread(target=self._end_with_run, args=(attempt, run), daemon=True).start()
        try:
            with closing(attempt):
                held.prepared = prepare(setup, frozen, attempt, held.in_use)
            if frozen and held.prepared.folder:
                held.folder = held.prepared.folder
                self._fingerprints.note_bundle(frozen, held.folder)
        except CancelledError:
            log.info("ended an install or a build for run %s, which was cancelled or removed", run)
            held.was_ended = True
        except SetupFailed as failure:
            held.failure = str(failure)
        except Exception as error:  # or its run would wait for ever
            log.exception("a setup failed")
            held.failure = f"the setup failed: {type(error).__name__}: {error}"
        held.used_at = time.monotonic()
        held.is_done.set()
        held.has_looked.set()

    def _end_with_run(self, attempt: Attempt, run: str) -> None:
        """Or a build that hangs would keep others waiting. If other hosts finish the run, it goes on, for the next."""
        while not attempt.is_over.wait(_WATCH_EVERY_S):
            try:
                with suppress(Unavailable):
                    if summaries.read_one(self._ledger, run).progress.cancelled:
                        attempt.close()
            except BadInput:  # it has been removed
                attempt.close()

    def _release(self, is_idle: bool) -> None:
        """Between batches, it lets go of what no process uses and no run has asked for lately."""
        if self._note and all(held.is_done.is_set() for held in self._held.values() if held.attempt):
            self._state.note, self._note = None if self._state.note == self._note else self._state.note, None
        if (now := time.monotonic()) - self._released_at < 1:
            return
        self._released_at, in_use = now, self._pool.in_use()
        for key, held in list(self._held.items()):
            is_being_made = held.attempt and not held.is_done.is_set()
            is_needed = is_being_made or not in_use.isdisjoint([held.folder, held.prepared and held.prepared.python])
            if not is_needed and now - held.used_at > (_UNPACKED_KEPT_S if is_idle else held.kept_s):
                self._held.pop(key).in_use.close()
                self._may_have_grown = True
        if self._may_have_grown and now - self._pruned_at > _PRUNING_PAUSE_S:
            self._may_have_grown, self._pruned_at = False, now
            threading.Thread(target=self._prune, daemon=True).start()

    def _prune(self) -> None:
        if not cache.prune(_PRUNING_PAUSE_S):
            self._may_have_grown = True
