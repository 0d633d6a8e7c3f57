"""Imports a script while it is being submitted, and may find its plots sooner than the submitter can."""

import logging
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from farm.errors import BadInput, Unavailable
from farm.ledger import head_starts, leases, runs
from farm.ledger.connection import Ledger
from farm.measuring.protocol import Failure, Versions
from farm.sources.bundle import python_code, unpack
from farm.sources.describe import circumstances
from farm.sources.resolve import location_of
from farm_workers.processes.handle import MeasuringProcess, Misfit
from farm_workers.processes.keys import ProcessKey
from farm_workers.processes.pool import Pool
from farm_workers.processes.server_handle import Unhealthy
from farm_workers.service.host_sources import HostSources
from farm_workers.service.state import WorkerState

log = logging.getLogger(__name__)


class EarlyImports:
    def __init__(self, ledger: Ledger, state: WorkerState, pool: Pool, sources: HostSources) -> None:
        self._ledger, self._gpu, self._pool, self._sources = ledger, state.slot.gpu, pool, sources

    def take(self, ref: str) -> None:
        """If that fails, the submitter or the run's cases will say why."""
        run = leases.run_of(ref)
        with suppress(Unavailable, BadInput, Failure, OSError), ThreadPoolExecutor(1) as meanwhile:
            if suite := head_starts.read_suite(self._ledger, run):
                log.info("importing %s while it is submitted", suite.benchmark)
                key, timeout = self._sources.key_of(run, suite, suite.variant("")), suite.measure.timeout
                if head_starts.wants_plots(ref) and (process := self._pool.process_to_describe(key)):
                    meanwhile.submit(self._describe, process, key, timeout)
                self._pool.open(key, timeout)

    def _describe(self, process: MeasuringProcess, key: ProcessKey, timeout: float) -> None:
        source = key.variant.source
        with (
            suppress(Unavailable, BadInput, Failure, Misfit, Unhealthy, OSError),
            tempfile.TemporaryDirectory(prefix="farm-") as scratch,  # for what the script writes
        ):
            try:
                bundle = runs.read_bundle(self._ledger, key.run, source.bundle or "")
                if b"cpp_extension" in python_code(bundle):  # it would be built a second time, in that folder
                    return
                process.ask("start", Versions, timeout, uuid=self._gpu and self._gpu.uuid)
                location = location_of(source, str(unpack(bundle, Path(scratch))))
                plots = process.ask("describe", str, timeout, location=location)
            finally:
                process.end()
            head_starts.give_plots(self._ledger, key.run, circumstances(self._gpu is not None), plots)
