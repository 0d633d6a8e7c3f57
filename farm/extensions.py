"""Makes `torch.utils.cpp_extension` safe among workers that share a host and may be killed."""

import fcntl
import importlib
import os
from pathlib import Path
from typing import Any


def guard_builds(frozen: str | None) -> None:
    """torch's lock is a file's existence, so a killed build would hang every later one. This lock goes with its holder.

    torch also keeps one build for each name, so each folder of `frozen` sources gets a place of its own.
    """
    if frozen is not None:
        shared = os.environ.get("TORCH_EXTENSIONS_DIR")
        own = Path(shared, Path(frozen).name) if shared else Path(frozen, ".extensions")
        os.environ["TORCH_EXTENSIONS_DIR"] = str(own)
    try:
        baton = importlib.import_module("torch.utils.file_baton").FileBaton
    except (ImportError, AttributeError):
        return
    baton.try_acquire, baton.release = _acquire, _release


def _acquire(baton: Any) -> bool:
    """Whoever waited runs the build too, which finds nothing left to do, or finishes one that was cut short."""
    baton.fd = os.open(f"{baton.lock_file_path}.held", os.O_CREAT | os.O_RDWR)
    fcntl.flock(baton.fd, fcntl.LOCK_EX)
    return True


def _release(baton: Any) -> None:
    os.close(baton.fd)
