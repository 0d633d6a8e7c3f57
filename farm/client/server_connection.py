"""What a client shares with its runs. It connects, and starts the managed server, only when that is first needed."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from farm.errors import BadInput, raising_farm_errors
from farm.ledger import submission
from farm.ledger.connection import Ledger
from farm.matrix.plan import Plan
from farm.matrix.planning import plan_run
from farm.matrix.request import Request
from farm.server import managed
from farm.server.access import open_ledger
from farm.sources.describe import Describer

_SYNCED_S = 1.5  # Redis syncs its log once a second


class ServerConnection:
    def __init__(self, url: str | None, notify: Callable[[str], None], keep_server: bool) -> None:
        self.url, self.notify = url, notify
        self.on_close = ExitStack()
        self._describer = self.on_close.enter_context(closing(Describer()))
        self._keep_server, self._pid = keep_server, os.getpid()
        self._ledger: Ledger | None = None
        self._is_closed = False
        self._written_at = float("-inf")

    @property
    def ledger(self) -> Ledger:
        self.require_open()
        if self._ledger is None:
            with raising_farm_errors():
                opening = open_ledger(self.url, self.notify, keep_server=self._keep_server)
                self._ledger = self.on_close.enter_context(opening)
        return self._ledger

    @property
    def may_have_runs(self) -> bool:
        """It does not start the managed server to find that there are none."""
        return bool(self.url) or managed.has_data()

    def plan(self, request: Request) -> Plan:
        self.require_open()
        return plan_run(request, self.notify, describer=self._describer)

    def require_open(self) -> None:
        if self._is_closed:
            raise BadInput("this client is closed; use the run inside its `with` block, or get it from a new client")

    def note_write(self) -> None:
        self._written_at = time.monotonic()

    def wait_until_on_disk(self) -> None:
        if self._ledger and time.monotonic() - self._written_at < _SYNCED_S:
            submission.wait_until_on_disk(self._ledger)
        self._written_at = float("-inf")

    def close(self) -> None:
        if self._is_closed or os.getpid() != self._pid:  # a fork must not stop its parent's workers
            return
        self._is_closed = True
        with self.on_close:
            self.wait_until_on_disk()
