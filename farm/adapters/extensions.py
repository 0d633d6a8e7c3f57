"""Makes `torch.utils.cpp_extension` safe among workers that share a host and may be killed."""

import fcntl
import hashlib
import importlib
import os
import sys
from pathlib import Path
from typing import Any

VARIANT_ENVIRONMENT = "FARM_VARIANT_ENVIRONMENT"  # holds what a variant added, which may change a build


def guard_builds(frozen: str | None) -> None:
    """torch's lock is a file's existence, so a killed build would hang every later one. This lock goes with its holder.

    torch also keeps one build for each name, so each folder of `frozen` sources gets a place of its own.
    """
    if frozen is not None:
        shared = os.environ.get("TORCH_EXTENSIONS_DIR")
        own = Path(shared, Path(frozen).name) if shared else Path(frozen, ".extensions")
        os.environ["TORCH_EXTENSIONS_DIR"] = str(own / _target())
    try:
        baton = importlib.import_module("torch.utils.file_baton").FileBaton
    except (ImportError, AttributeError):
        return
    baton.try_acquire, baton.release = _acquire, _release


def _target() -> str:
    """Builds for different interpreters, cards or variants would overwrite each other."""
    torch = importlib.import_module("torch")
    cards = sorted({torch.cuda.get_device_capability(card) for card in range(torch.cuda.device_count())})
    facts = [
        sys.implementation.cache_tag,
        torch.__file__,
        torch.__version__,
        cards,
        os.environ.get(VARIANT_ENVIRONMENT),
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _acquire(baton: Any) -> bool:
    """Whoever waited runs the build too, which finds nothing left to do, or finishes one that was cut short."""
    baton.fd = os.open(f"{baton.lock_file_path}.held", os.O_CREAT | os.O_RDWR)
    fcntl.flock(baton.fd, fcntl.LOCK_EX)
    return True


def _release(baton: Any) -> None:
    os.close(baton.fd)
