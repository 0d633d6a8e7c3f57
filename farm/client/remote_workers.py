"""Finds the workers of any host by name, and stops them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from farm.client.server_connection import ServerConnection
from farm.errors import BadInput, FarmError, Unavailable
from farm.host.home import host_name
from farm.ledger import requests, roster
from farm.ledger.roster import live_workers
from farm.ledger.submission import current_user
from farm.records import Worker
from farm.server import managed
from farm.text.words import some_of

_PATIENCE_S = 5
_ASK_EVERY_S = 0.2


def running_workers(server: ServerConnection) -> list[Worker]:
    """It does not start the managed server to find that there are none."""
    return live_workers(server.ledger) if server.url or managed.is_running() else []


def note_stop(server: ServerConnection) -> None:
    """This host's workers can be stopped though the server is down or full, or its URL is wrong."""
    with suppress(FarmError):
        if running_workers(server):
            roster.note_stop(server.ledger)


def named(workers: Sequence[Worker], name: str) -> list[Worker]:
    """By a worker's name or id, by the end of its name on this host, or by its host."""
    found = [one for one in workers if name in (one.name, one.id) or f"{host_name()}-{name}" == one.name]
    return found or [one for one in workers if one.host == name]


def why_silent(name: str) -> str:
    return f"{name} does not answer. It may have stopped, or its host may be cut off or have an older farm."


def stop_workers(server: ServerConnection, names: Sequence[str], drain: bool) -> Iterator[str]:
    """Yields each worker's name when it has gone. If a name is wrong, none is stopped."""
    live = running_workers(server)
    left = {worker.id: worker.name for name in names for worker in _only_those_meant(live, name)}
    note_stop(server)
    request = requests.Stop(f"{current_user()}@{host_name()}", drain)
    told: set[str] = set()
    deadline = time.monotonic() + _PATIENCE_S
    while left.keys() & told or (left and time.monotonic() < deadline):
        answers = requests.ask(server.ledger, dict.fromkeys(left, request), bool)
        told |= answers.keys()
        gone = {worker for worker, has_gone in answers.items() if has_gone}
        if silent := (told & left.keys()) - answers.keys():  # a supervisor exits with its last worker
            gone |= silent - {worker.id for worker in live_workers(server.ledger)}
        yield from (left.pop(worker) for worker in list(left) if worker in gone)
        time.sleep(_ASK_EVERY_S if left else 0)
    if left:
        raise Unavailable("\n".join(map(why_silent, left.values())))


def _only_those_meant(live: Sequence[Worker], name: str) -> list[Worker]:
    if not (found := named(live, name)):
        names = some_of(sorted({part for one in live for part in (one.host, one.name)}), most=20) or "none"
        raise BadInput(f"no worker or host named {name!r} is running; those that are: {names}")
    if len(found) > 1 and any(worker.host != name for worker in found):
        ids = ", ".join(f"{worker.id} (pid {worker.pid})" for worker in found)
        raise BadInput(f"{len(found)} workers are named {name}; give one's id instead: {ids}")
    return found
