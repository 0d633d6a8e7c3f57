"""After a power cut, some file systems leave zeros at the end of Redis's log, and Redis refuses to load it."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from farm.host.home import home

_BLOCK = 2**20
_CHECKSUM_BYTES = 8  # at the end of a snapshot, with which the one log of Redis 6 begins


def damaged_logs() -> dict[Path, int]:
    """Each with the length that it has without the zeros. The server must not be running."""
    server = home() / "server"
    lengths = {log: _sound_length(log) for log in (*server.glob("appendonlydir/*.incr.aof"), *server.glob("*.aof"))}
    allowed = {log: _CHECKSUM_BYTES if log.parent == server else 0 for log in lengths}
    return {log: length for log, length in lengths.items() if log.stat().st_size - length > allowed[log]}


def repair_logs(notify: Callable[[str], None]) -> None:
    """Redis itself drops a command that is left unfinished."""
    for log, length in damaged_logs().items():
        copy = home() / "server" / f"{log.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}"
        shutil.copy(log, copy)
        os.truncate(log, length)
        notify(f"Redis's log ended in zeros, as after a power cut. They are cut off; the log as it was is {copy}.")


def _sound_length(log: Path) -> int:
    with log.open("rb") as file:
        for end in range(log.stat().st_size, 0, -_BLOCK):
            start = file.seek(max(0, end - _BLOCK))
            if content := file.read(end - start).rstrip(b"\0"):
                return start + len(content)
    return 0
