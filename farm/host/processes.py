"""Starts, watches and ends processes that may outlive their parent."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil


class _Daemon(subprocess.Popen[bytes]):
    def __del__(self) -> None:
        """Popen would warn at exit that it still runs."""


_started: list[_Daemon] = []


def start_daemon(command: Sequence[str | Path], log: IO[bytes], **options: Any) -> subprocess.Popen[bytes]:
    process = _Daemon(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options)
    _started.append(process)
    return process


def is_alive(process: psutil.Process) -> bool:
    """It shows as a zombie once its first thread has gone, but its sockets stay open until its last has."""
    with suppress(psutil.Error):
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


def kill_descendants(pid: int) -> None:
    """Those that have left its process group too."""
    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):  # one may have ended since it was listed
                descendant.kill()


def reap_daemons() -> None:
    """Those that have ended would stay as zombies for as long as a library's caller lives."""
    _started[:] = [process for process in _started if process.poll() is None]
