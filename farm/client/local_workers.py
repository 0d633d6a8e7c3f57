"""Starts workers on this host: for as long as a client lives, or to stay."""

import os
import threading

from farm import launcher
from farm.client.devices import choose_devices
from farm.client.server_connection import ServerConnection
from farm.host.gpus import Gpu
from farm.launcher import Slot, Supervisor
from farm.ledger.roster import live_workers
from farm.server import managed


class LocalWorkers:
    """They stop when the connection closes, or this process ends."""

    def __init__(self, server: ServerConnection) -> None:
        self._server = server
        self._started: list[tuple[Supervisor, list[Slot]]] = []
        self._unready: list[tuple[Supervisor, list[Slot]]] = []

    @property
    def slots(self) -> list[Slot]:
        return [slot for _, slots in self._started for slot in slots]

    def start(self, gpus: list[Gpu], cpus: int) -> list[str]:
        """Returns their names at once."""
        ledger = self._server.ledger
        if slots := launcher.claim_slots(gpus, cpus):
            config = launcher.SupervisorConfig(slots, managed.runs_here(self._server.url), parent=os.getpid())
            self._server.on_close.callback(self.stop)
            self._started.append((launcher.start_supervisor(ledger, config), slots))
            self._unready.append(self._started[-1])
        return [slot.name for slot in slots]

    def wait_until_ready(self) -> None:
        unready, self._unready = self._unready, []
        for supervisor, slots in unready:
            launcher.wait_until_ready(self._server.ledger, supervisor, slots, self._server.notify)

    def stop(self) -> None:
        launcher.stop_supervisors([supervisor for supervisor, _ in self._started])
        self._started, self._unready = [], []

    def begin_to_stop(self) -> None:
        """Their processes take a while to let go of their cards. Closing the connection waits for that."""
        stopping = threading.Thread(target=self.stop)
        stopping.start()
        self._server.on_close.callback(stopping.join)


def start_lasting_workers(
    server: ServerConnection, gpus: str | None, cpus: int | None, idle_exit_s: float | None, foreground: bool
) -> list[str]:
    """Returns their names once they are ready. In the `foreground`, this process becomes their supervisor instead."""
    slots = launcher.claim_slots(*choose_devices(gpus, cpus, server.notify))
    config = launcher.SupervisorConfig(slots, managed.runs_here(server.url), idle_exit_s, foreground=foreground)
    live_workers(server.ledger)  # a wrong URL is reported here, not in a log
    if foreground:
        launcher.become_supervisor(server.ledger, config)
    launcher.wait_until_ready(server.ledger, launcher.start_supervisor(server.ledger, config), slots, server.notify)
    return [slot.name for slot in slots]
