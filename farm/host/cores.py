"""The cores on which kernels may be compiled ahead."""

import math
import os
import socket
from contextlib import suppress
from pathlib import Path

from farm.errors import BadInput
from farm.host.claims import claim

_MOST_BY_DEFAULT = 64  # each compiler may take a gigabyte


def spare_cores() -> list[int]:
    """All that this process may use but one, unless FARM_COMPILE_JOBS says how many."""
    allowed = sorted(os.sched_getaffinity(0))
    if setting := os.environ.get("FARM_COMPILE_JOBS"):
        if not setting.isdecimal():
            raise BadInput(f"FARM_COMPILE_JOBS must be a whole number from 0 up, not {setting!r}")
        return allowed[: int(setting)]
    return allowed[: max(1, min(len(allowed) - 1, _quota() - 1, _MOST_BY_DEFAULT))]


def claim_core(cores: list[int]) -> socket.socket | None:
    """None while the host's compilers have them all."""
    return next(filter(None, (claim(f"core-{number}") for number in cores)), None)


def _quota() -> int:
    """A container that exceeds its share is stopped whole for a while, measuring process and all."""
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    return _MOST_BY_DEFAULT + 1
