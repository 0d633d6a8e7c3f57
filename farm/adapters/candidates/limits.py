"""How much time and memory a candidate may take."""

import os
from contextlib import suppress
from pathlib import Path

from farm.adapters.candidates.manifest import Rules
from farm.measuring.protocol import Failure

TICK_S = 0.1


def exceeded(rules: Rules, group: int, spent_s: float = 0.0) -> Failure | None:
    """`group` is the process group of the candidate and all that it started."""
    if (held := _resident_bytes(group)) > rules.memory_bytes:
        limit = f"{rules.memory_bytes / 2**30:.3g} GiB"
        return Failure("oom", f"it took {held / 2**30:.3g} GiB of the host's memory, and {limit} is allowed")
    return Failure("timeout", f"it ran for over {rules.timeout_s:g} s") if spent_s > rules.timeout_s else None


def _resident_bytes(group: int) -> int:
    """Without mapped files, which the kernel can drop, or the shared inputs."""
    pages = 0
    for process in (one for one in Path("/proc").iterdir() if one.name.isdigit()):
        with suppress(OSError, ValueError):
            if os.getpgid(int(process.name)) == group:
                _, resident, shared, *_ = map(int, (process / "statm").read_text().split())
                pages += resident - shared
    return pages * os.sysconf("SC_PAGE_SIZE")
