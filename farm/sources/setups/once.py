"""Makes a folder of the cache once, however many processes want it, and whichever of them is killed."""

import fcntl
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, get_args

import msgspec

from farm.host import cache
from farm.host.files import replacing
from farm.sources.setups.commands import Killed, SetupFailed, Shell

Made = TypeVar("Made")

_MOST_STARTS = 3
_ATTEMPTS_KEPT = 64
_LOCK, _ATTEMPTS, _READY = "lock", "attempts.json", "ready.json"
# In one process. Installs have their own, so that one of seconds does not wait for builds of an hour.
_at_once: dict[str, threading.Semaphore] = {kind: threading.Semaphore(2) for kind in get_args(cache.Kind)}


@dataclass(frozen=True)
class Attempt:
    """A failure holds for one attempt, such as a run, whose batches need not each wait for it. The next tries again."""

    notify: Callable[[str], None]  # is called before anything slow
    name: str = field(default_factory=lambda: secrets.token_hex(8))
    is_over: threading.Event = field(default_factory=threading.Event)

    def close(self) -> None:
        """Ends what other threads are still making for it."""
        self.is_over.set()

    def interrupt(self) -> None:
        if self.is_over.is_set():
            raise CancelledError


class _Tried(msgspec.Struct):
    starts: int = 0
    failure: str | None = None


def made_once(folder: Path, attempt: Attempt, doing: str, make: Callable[[Shell], Made], kind: type[Made]) -> Made:
    """Returns what `make` returned, now or earlier. Raises SetupFailed."""
    if (made := found_in(folder, kind)) is not None:
        return made
    folder.mkdir(exist_ok=True)
    with (folder / _LOCK).open("ab") as lock:
        if not _take(lock.fileno()):
            attempt.notify(f"Waiting for whoever is {doing} already.")
            while not _take(lock.fileno()):
                attempt.is_over.wait(0.1)
                attempt.interrupt()
        if (made := found_in(folder, kind)) is not None:
            return made
        attempts = _read(folder / _ATTEMPTS, dict[str, _Tried]) or {}
        attempts = dict(list(attempts.items())[-_ATTEMPTS_KEPT:])
        tried = attempts.setdefault(attempt.name, _Tried())
        while tried.failure is None and tried.starts < _MOST_STARTS:
            with _turn(_at_once[folder.parent.name], attempt, doing), suppress(Killed):
                tried.starts += 1
                _write(folder / _ATTEMPTS, attempts)
                try:
                    return _make(folder, make, Shell(folder / "tmp", lock.fileno(), attempt.interrupt))
                except SetupFailed as failure:
                    tried.failure = str(failure)
                    _write(folder / _ATTEMPTS, attempts)
        raise SetupFailed(
            tried.failure or f"{doing} was killed {_MOST_STARTS} times, as when the host runs out of memory"
        )


def found_in(folder: Path, kind: type[Made]) -> Made | None:
    return _read(folder / _READY, kind)


@contextmanager
def _turn(turns: threading.Semaphore, attempt: Attempt, doing: str) -> Iterator[None]:
    if not turns.acquire(blocking=False):
        attempt.notify(f"Waiting for a turn at {doing}.")
        while not turns.acquire(timeout=0.1):
            attempt.interrupt()
    try:
        attempt.interrupt()
        attempt.notify(f"{doing[0].upper()}{doing[1:]}.")
        yield
    finally:
        turns.release()


def _take(lock: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _make(folder: Path, make: Callable[[Shell], Made], shell: Shell) -> Made:
    for left in (path for path in folder.iterdir() if path.name not in (_LOCK, _ATTEMPTS)):
        cache.remove_tree(left)
    shell.scratch.mkdir()
    try:
        made = make(shell)
    finally:
        cache.remove_tree(shell.scratch)
        cache.prune()
    _flush(folder)
    _write(folder / _READY, made)
    return made


def _flush(folder: Path) -> None:
    """Or a power cut could leave it ready, but with empty files."""
    for file in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        if not file.is_symlink() and file.is_file():
            with suppress(PermissionError), file.open("rb") as stream:
                os.fsync(stream.fileno())


def _read(file: Path, kind: type[Made]) -> Made | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _write(file: Path, value: object) -> None:
    with replacing(file) as stream:
        stream.write(msgspec.json.encode(value))
