"""Reads workers' logs: this host's from their files, and other hosts' by asking their supervisors."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from farm.client.remote_workers import named, running_workers, why_silent
from farm.client.server_connection import ServerConnection
from farm.errors import BadInput, Unavailable, unknown
from farm.host.home import folder, host_name
from farm.host.log_files import LogPiece, read_log
from farm.launcher import local_supervisors
from farm.ledger import requests
from farm.ledger.connection import Unreachable
from farm.records import Worker

_FOLLOW_EVERY_S = 0.5


@dataclass
class Log:
    name: str  # without the host's, if that is this one
    path: Path | None = None
    worker: str = ""  # the id to ask for, if it has no path
    of_supervisor: bool = False
    offset: int | None = None


def find_logs(server: ServerConnection, name: str | None) -> list[Log]:
    """A server that is down hides only other hosts' logs."""
    own = f"{host_name()}-"
    here = [Log(path.stem.removeprefix(own), path) for path in sorted(folder("logs").glob("*.log"))]
    chosen = [log for log in here if name in (None, host_name(), log.name, own + log.name)]
    try:
        live = running_workers(server)
    except Unavailable as problem:
        if not chosen:
            raise
        server.notify(f"Only this host's logs follow: {problem}")
        return chosen
    workers = _elsewhere(live, {log.name for log in here})
    asked = live if any(one.id == name for one in live) else workers  # only its supervisor knows an id's log
    chosen += [Log(one.name, worker=one.id) for one in (asked if name is None else named(asked, name))]
    for host, worker in {one.host: one for one in workers}.items():
        if name in (None, host, f"{host}-supervisor"):
            chosen.append(Log(f"{host}-supervisor", worker=worker.id, of_supervisor=True))
    if name is not None and not chosen:
        others = (known for one in workers for known in (one.host, one.name, f"{one.host}-supervisor"))
        message = unknown("worker or host", name, [*(log.name for log in here), *others])
        raise BadInput(f"{message}\nThe logs of a worker that has stopped can be read only on its host.")
    return chosen


def read_logs(server: ServerConnection, logs: list[Log], last: int, follow: bool) -> Iterator[tuple[str, str]]:
    """The last lines of each, with its name. To `follow` is to go on with new lines for ever."""
    silent: set[str] = set()
    while True:
        problems = []
        for log in logs:
            # One that is cut off would hold up the rest each time.
            if piece := _read(server, log, last, timeout=0.2 if log.worker in silent else 3):
                log.offset = piece.offset
                yield from ((log.name, line) for line in piece.lines)
                silent.discard(log.worker)
            elif follow and (successor := _successor(server, log)):
                log.worker = successor
            elif log.worker not in silent:
                silent.add(log.worker)
                problems.append(why_silent(log.name))
        if problems and not follow:
            raise Unavailable("\n".join(problems))
        if not follow:
            return
        for problem in problems:
            server.notify(problem)
        time.sleep(_FOLLOW_EVERY_S)


def _read(server: ServerConnection, log: Log, last: int, timeout: float) -> LogPiece | None:
    if log.path:
        return read_log(log.path, last, log.offset)
    request = requests.ReadLog(last, log.offset, log.of_supervisor)
    with suppress(Unreachable):  # a refusal says more than that the worker is silent
        return requests.ask(server.ledger, {log.worker: request}, LogPiece, timeout).get(log.worker)
    return None


def _successor(server: ServerConnection, log: Log) -> str | None:
    """A worker that is stopped and started again has the same name and log, but another id."""
    with suppress(Unavailable):
        ids = [
            one.id
            for one in running_workers(server)
            if log.name == (f"{one.host}-supervisor" if log.of_supervisor else one.name)
        ]
        return None if log.worker in ids else next(iter(ids), None)
    return None


def _elsewhere(workers: list[Worker], files: set[str]) -> list[Worker]:
    """Those whose logs are not in this FARM_HOME, which other hosts may share."""
    own_pids = set()
    for process in filter(None, (supervisor.process() for supervisor in local_supervisors())):
        with suppress(psutil.Error):
            own_pids |= {process.pid, *(child.pid for child in process.children())}
    return [one for one in workers if (one.pid not in own_pids if one.host == host_name() else one.name not in files)]
