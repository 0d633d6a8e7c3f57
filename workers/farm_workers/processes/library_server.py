"""A worker's second fork server, which has imported the libraries of the last script that it ran."""

import logging
import sys
import tempfile
from contextlib import suppress

import msgspec

from farm.host.gpus import Gpu
from farm_workers.processes.environment import environment_for
from farm_workers.processes.handle import ForkServer
from farm_workers.processes.libraries import Libraries
from farm_workers.processes.script_imports import ImportReport

log = logging.getLogger(__name__)


class LibraryServer:
    def __init__(self, gpu: Gpu | None) -> None:
        self.server: ForkServer | None = None
        self._gpu = gpu
        self._script, self._run = "", ""  # that it is for, and learnt from
        self._libraries: Libraries | None = None
        self._is_due = self._is_ready = False
        self._refused: set[str] = set()  # scripts

    def serving(self, script: str | None) -> ForkServer | None:
        self.look_if_ready()
        is_fit = self._is_ready and script == self._script and not self.is_obsolete
        return self.server if is_fit and self.server and self.server.is_alive else None

    def look_if_ready(self) -> None:
        if self.server and not (self._is_ready or self.is_obsolete) and self.server.has_spoken():
            log.info("keeping the libraries of %s imported", self._script)
            self._is_ready = True

    def take_report(self, script: str, run: str, report: ImportReport) -> None:
        """It learns from a run's first process, since a later plot's may have imported more."""
        if report.misfit == "configured":
            self.refuse(script, "it sets them up before it imports them")
        elif report.misfit:
            self._libraries, self._run = None, ""
        elif run != self._run and script not in self._refused and report.libraries.asked:
            known = self._libraries.asked if self._libraries and script == self._script else []
            if not set(known).issuperset(report.libraries.asked):
                self._script, self._libraries, self._is_due = script, report.libraries, True
            self._run = run

    def refuse(self, script: str, reason: str) -> None:
        log.info("not keeping the libraries of %s imported: %s", script, reason)
        self._refused.add(script)
        self._libraries = None

    @property
    def is_obsolete(self) -> bool:
        return self._is_due or (self.server is not None and not self._libraries)

    def renew(self) -> None:
        """It ends the processes of the old server."""
        self.close()
        self._is_due = False
        if self._libraries:
            with suppress(OSError), tempfile.TemporaryFile() as orders:
                orders.write(msgspec.json.encode(self._libraries))
                orders.seek(0)
                self.server = ForkServer(sys.executable, environment_for(self._gpu, None), libraries=orders)

    def close(self) -> None:
        if self.server:
            self.server.close()
        self.server, self._is_ready = None, False
