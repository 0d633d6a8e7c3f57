"""How a measuring process tells its worker what it has read."""

import posix
import stat
import zlib
from contextlib import suppress
from typing import Literal, NamedTuple

Kind = Literal[
    "file",
    "start-up",  # a file that Python imported as the fork server started
    "folder",  # the names in it
    "status",  # whether a path exists, its size, and where it leads if it is a link
    "modules",  # the names in a folder that can be imported
    "program",  # by its path, or its name on PATH
    "cwd",  # since a path was relative
    "unknown",  # something that cannot be followed; its name says what
]


class Read(NamedTuple):
    kind: Kind
    name: str
    stamp: int | None  # of a file, a folder or a status, as it was read


def stamp_of(path: str) -> int | None:
    """It changes whenever the file does. None if there is none."""
    try:
        return posix.stat(path).st_ctime_ns  # os.stat is watched in a measuring process
    except (OSError, ValueError):
        return None


def status_of(path: str) -> int:
    """A checksum of what can be learnt without opening it, apart from times. It is the same for a copy."""
    target, size = "", None
    with suppress(OSError, ValueError):
        target = posix.readlink(path)
    with suppress(OSError, ValueError):
        found = posix.stat(path)
        size = -1 if stat.S_ISDIR(found.st_mode) else found.st_size
    return zlib.crc32(ascii([target, size]).encode())
