"""How a measuring process tells its worker what it has read."""

import os
from typing import Literal, NamedTuple

Kind = Literal[
    "file",
    "folder",  # the names in it
    "modules",  # the names in a folder that can be imported
    "program",  # by its path, or its name on PATH
    "cwd",  # since a path was relative
    "unknown",  # something that cannot be followed; its name says what
]


class Read(NamedTuple):
    kind: Kind
    name: str
    stamp: int | None  # of a file or a folder, as it was read


def stamp_of(path: str) -> int | None:
    """It changes whenever the file does. None if there is none."""
    try:
        return os.stat(path).st_ctime_ns  # noqa: PTH116, since Path's is slower
    except (OSError, ValueError):
        return None


def is_installed(path: str) -> bool:
    return "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/"
