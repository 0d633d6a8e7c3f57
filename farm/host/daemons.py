"""Processes that may outlive the one that starts them."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

_started: list[subprocess.Popen[bytes]] = []  # Python warns of one that is dropped while it runs


def start_daemon(command: Sequence[str | Path], log: IO[bytes], **options: Any) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options
    )
    _started.append(process)
    return process


def reap_daemons() -> None:
    """Those that have ended would stay as zombies for as long as a library's caller lives."""
    _started[:] = [process for process in _started if process.poll() is None]
