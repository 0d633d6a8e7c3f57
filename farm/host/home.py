"""FARM_HOME: the private folder for the server's data, logs and unpacked sources."""

import os
import socket
from pathlib import Path

import platformdirs

from farm.errors import Unavailable


def home() -> Path:
    return Path(os.environ.get("FARM_HOME") or platformdirs.user_state_dir("farm")).expanduser().absolute()


def folder(name: str) -> Path:
    """A folder in FARM_HOME that only its owner can enter, made if it is missing."""
    path = home() / name
    try:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise Unavailable(f"cannot make {path}: {error.strerror}. Set FARM_HOME to a writable folder.") from None
    return path


def host_name() -> str:
    return socket.gethostname()
