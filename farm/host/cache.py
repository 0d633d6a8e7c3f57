"""The folders of FARM_HOME that can be made again: unpacked sources, environments and builds.

Whoever uses one has a shared lock on it, which goes with its process. Pruning takes only what it can lock alone.
"""

import fcntl
import logging
import math
import os
import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, Self, get_args

from farm.errors import BadInput, Unavailable
from farm.host.home import folder

Kind = Literal["sources", "environments", "builds"]

_DEFAULT_GB = 20.0
_NAME = re.compile("[0-9a-f]{32}")  # FARM_HOME may be a folder in which the user has `builds` or `sources` too
_DISCARDED = ".farm-discarded"

log = logging.getLogger(__name__)


class Entry:
    """A folder that is not pruned until this is closed. It may not exist yet."""

    def __init__(self, kind: Kind, name: str) -> None:
        self.path = folder(kind) / name
        while not (lock := _locked(_lock_of(self.path), fcntl.LOCK_SH)):
            pass
        self._lock = lock
        self._note_use()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock, suppress(OSError, ValueError):
            self._note_use()

    def _note_use(self) -> None:
        """The lock file's time is that of the last use. It holds the folder's size, for as long as that is known."""
        self._lock.truncate(0)
        os.utime(self._lock.fileno())


def limit_bytes() -> float:
    setting = os.environ.get("FARM_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(setting) >= 0:
            return float(setting) * 1e9
    raise BadInput(f"FARM_CACHE_GB must be a number of gigabytes from 0 up, not {setting!r}")


def prune(pause_s: float = 0) -> bool:
    """Removes the least recently used, until the rest is within the limit or in use.

    Returns False, having done nothing, if another process is pruning, or did so within `pause_s`.
    """
    if math.isinf(limit := limit_bytes()):
        return True
    try:
        return _prune(limit, pause_s)
    except (OSError, Unavailable) as error:  # no run should fail for this
        log.warning("cannot prune: %s", error)
        return True


def _prune(limit: float, pause_s: float) -> bool:
    if not (turn := _locked(folder("locks") / "pruning", fcntl.LOCK_EX | fcntl.LOCK_NB)):
        return False
    with turn:
        last = os.fstat(turn.fileno())
        if last.st_size and 0 <= time.time() - last.st_mtime < pause_s:
            return False
        os.pwrite(turn.fileno(), b".", 0)
        paths = [path for kind in get_args(Kind) for path in folder(kind).iterdir()]
        for path in (path for path in paths if path.suffix == _DISCARDED):
            with suppress(OSError):
                remove_tree(path)
        for lock in set(folder("locks").glob("*-" + "?" * 32)) - set(map(_lock_of, paths)):
            if unused := _locked(lock, fcntl.LOCK_EX | fcntl.LOCK_NB):  # its folder was never made
                with unused:
                    lock.unlink()
        found = sorted((*_use_and_size(path), path) for path in paths if _NAME.fullmatch(path.name))
        total = sum(size for _, size, _ in found)
        for _, size, path in found:
            if total > limit and _discard(path):
                log.info("pruned %s, which took %.0f MB", path, size / 1e6)
                total -= size
    return True


def remove_tree(path: Path) -> None:
    """Even if a build has made folders in it read-only."""
    if path.is_symlink() or not path.is_dir():
        return path.unlink(missing_ok=True)
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for parent, folders, _ in os.walk(path):
            for inner in (Path(parent, name) for name in folders):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(path)


def _use_and_size(path: Path) -> tuple[float, int]:
    if not (lock := _locked(_lock_of(path), fcntl.LOCK_EX | fcntl.LOCK_NB)):
        return time.time(), _size_of(path)
    with lock:
        status = os.fstat(lock.fileno())
        if not (known := lock.read()).isdigit():
            os.pwrite(lock.fileno(), known := b"%d" % _size_of(path), 0)
            os.utime(lock.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        return status.st_mtime, int(known)


def _discard(path: Path) -> bool:
    """It is renamed first, so a process that is killed here leaves no part of it in its place."""
    if not (lock := _locked(_lock_of(path), fcntl.LOCK_EX | fcntl.LOCK_NB)):
        return False
    with lock:
        discarded = path.rename(path.with_name(secrets.token_hex(8) + _DISCARDED))
        _lock_of(path).unlink()
    with suppress(OSError):  # the next pruning tries again
        remove_tree(discarded)
    return True


def _size_of(top: Path) -> int:
    size = 0
    for parent, folders, names in os.walk(top):
        for name in (*folders, *names):
            with suppress(OSError):
                size += os.lstat(f"{parent}/{name}").st_blocks * 512
    return size


def _lock_of(path: Path) -> Path:
    return folder("locks") / f"{path.parent.name}-{path.name}"


def _locked(path: Path, operation: int) -> BinaryIO | None:
    """None if it is taken, or was removed while this waited."""
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(file, operation)
        if os.path.samestat(path.stat(), os.fstat(file.fileno())):
            return file
    file.close()
    return None
