"""Runs an installer or a build, so that nothing it starts outlives it, or the process that asked for it."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from farm.errors import BadInput

_DEFAULT_TIMEOUT_S = 3600.0
_TAIL_BYTES = 4000
# It leads the command's process group, and ends that when its input closes. SIGTERM lets ninja end its compilers.
_WATCHDOG = "trap '' TERM; read _; kill 0; sleep 1; kill -9 0"
_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


class SetupFailed(Exception):
    """Its text is for the rows."""


class Killed(Exception):
    """By a signal that says nothing of the command, as when a batch job ends."""


@dataclass(frozen=True)
class Shell:
    scratch: Path  # a folder that is removed afterwards
    lock: int  # a descriptor, which stays open for as long as a command may write
    interrupt: Callable[[], None]  # is called while one runs, and may raise to end it

    def run(self, command: Sequence[str | Path], directory: Path, variables: Mapping[str, str]) -> str | None:
        """If it fails, returns how, and the end of what it printed."""
        limit_s, own = timeout_s(), {"TMPDIR": str(self.scratch), "GIT_TERMINAL_PROMPT": "0"}
        with (
            (self.scratch / "output").open("w+b") as output,
            subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG], stdin=subprocess.PIPE, pass_fds=[self.lock], process_group=0
            ) as watchdog,
        ):
            child = subprocess.Popen(
                ["nice", *command],
                cwd=directory,
                env={**variables, **own},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=watchdog.pid,
            )
            try:
                status = self._wait(child, limit_s)
            finally:
                if child.poll() is None:
                    watchdog.communicate()
                with suppress(ProcessLookupError):
                    os.killpg(watchdog.pid, signal.SIGKILL)
                child.kill()  # in case it has left the group
                child.wait()
        if status is None:
            return f"it took over {limit_s:g} s; FARM_BUILD_TIMEOUT allows more\n{_tail(output.name)}"
        if any(status in (-number, 128 + number) for number in _FROM_OUTSIDE):
            raise Killed
        return f"exit status {status}\n{_tail(output.name)}" if status else None

    def _wait(self, child: subprocess.Popen[bytes], limit_s: float) -> int | None:
        deadline = time.monotonic() + limit_s
        while time.monotonic() < deadline:
            self.interrupt()
            with suppress(subprocess.TimeoutExpired):
                return child.wait(0.1)
        return None


def timeout_s() -> float:
    setting = os.environ.get("FARM_BUILD_TIMEOUT") or _DEFAULT_TIMEOUT_S
    with suppress(ValueError):
        if float(setting) > 0:
            return float(setting)
    raise BadInput(f"FARM_BUILD_TIMEOUT must be a number of seconds above 0, not {setting!r}")


def _tail(name: str) -> str:
    """From the start of a word, since half a secret could not be recognised."""
    with Path(name).open("rb") as file:
        is_cut = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        text = file.read().decode(errors="replace")
    return ("".join(text.split(None, 1)[1:]) if is_cut else text).strip()
