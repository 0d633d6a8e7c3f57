"""A worker's second fork server, which has imported the libraries of the last script that it ran."""

import logging
import sys
from contextlib import suppress

from farm.host.gpus import Gpu
from farm_workers.processes.environment import environment_for
from farm_workers.processes.libraries import Libraries
from farm_workers.processes.script_imports import ImportReport
from farm_workers.processes.server_handle import ForkServer

log = logging.getLogger(__name__)


class LibraryServer:
    def __init__(self, gpu: Gpu | None) -> None:
        self.server: ForkServer | None = None
        self._gpu = gpu
        self._script, self._run = "", ""  # that it is for, and learnt from
        self._libraries: Libraries | None = None
        self._is_due = self._is_ready = False
        self._refused: set[tuple[str, str]] = set()  # a script and its leading imports

    def serving(self, script: str | None) -> ForkServer | None:
        self.look_if_ready()
        is_fit = self._is_ready and script == self._script and not self.is_obsolete
        return self.server if is_fit and self.server and self.server.is_alive else None

    def look_if_ready(self) -> None:
        if self.server and not (self._is_ready or self.is_obsolete) and self.server.is_ready():
            log.info("keeping the libraries of %s imported", self._script)
            self._is_ready = True

    def take_report(self, script: str, run: str, report: ImportReport) -> None:
        """It learns once in a run, so that a folder of scripts does not start a server for each."""
        libraries = report.libraries
        if report.conflict:
            self.give_up(report.conflict)
        elif report.is_outdated:
            self._libraries, self._run = None, ""
        elif run != self._run and libraries.modules and (script, libraries.statements) not in self._refused:
            if not self._libraries or (script, libraries.statements) != (self._script, self._libraries.statements):
                self._script, self._libraries, self._is_due = script, libraries, True
            self._run = run

    def give_up(self, reason: str) -> None:
        if self._libraries:
            log.info("not keeping the libraries of %s imported: %s", self._script, reason)
            self._refused.add((self._script, self._libraries.statements))
        self._libraries = None

    @property
    def is_obsolete(self) -> bool:
        return self._is_due or (self.server is not None and not self._libraries)

    def renew(self) -> None:
        """It ends the processes of the old server."""
        self.close()
        self._is_due = False
        if self._libraries:
            with suppress(OSError):
                self.server = ForkServer(sys.executable, environment_for(self._gpu, None), libraries=self._libraries)

    def close(self) -> None:
        if self.server:
            self.server.close()
        self.server, self._is_ready = None, False
