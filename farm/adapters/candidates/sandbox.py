"""The measuring process's handle on a sandbox. It runs only while it is asked for something."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from farm.adapters.candidates.manifest import Rules
from farm.api import Skip
from farm.host.secrets import environment_for_unread_code
from farm.measuring.protocol import Failure

_TICK_S = 0.1
_LONGEST_ANSWER, _LONGEST_DETAIL, _TAIL_BYTES = 2**20, 6000, 2000
_STATUSES = ("wrong", "error", "oom", "crashed")  # that a sandbox may claim


class SandboxServer:
    """It imports torch while the truth is being found."""

    def __init__(self) -> None:
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", "-m", "farm.adapters.candidates.sandbox_process", str(theirs.fileno())]
            process = subprocess.Popen(
                command, env=environment_for_unread_code(), stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
        weakref.finalize(self, _end, process)

    def fork(self, descriptors: list[int]) -> int:
        try:
            socket.send_fds(self._control, [b"f"], descriptors)
            return int(self._control.recv(64))
        except (OSError, ValueError):
            raise Failure("error", "the process that starts candidates has ended", fatal=True) from None


class Sandbox:
    def __init__(self, server: SandboxServer, rules: Rules, shared: int | None) -> None:
        """`shared` is the descriptor of the shared memory, on a CPU."""
        self._rules, stack = rules, ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self.scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix=f"{os.getpid()}-", dir=_scratch_root(), ignore_cleanup_errors=True)
        )
        self._log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115, the stack closes it
        self._channel, theirs = map(stack.enter_context, socket.socketpair())
        self._pid = server.fork([theirs.fileno(), self._log.fileno(), *([] if shared is None else [shared])])
        theirs.close()
        stack.callback(_signal_group, self._pid, signal.SIGKILL)
        self._channel.settimeout(rules.timeout_s)

    def ask(self, step: str, **arguments: Any) -> Any:
        """Raises Failure or Skip if the step fails. The value is the candidate's word, so it may be anything."""
        request = json.dumps({"step": step, **arguments}).encode() + b"\n"
        _signal_group(self._pid, signal.SIGCONT)
        try:
            self._channel.sendall(request)
            line = self._receive()
        except OSError:
            raise self._ended("crashed", "its process ended") from None
        finally:
            if self.close.alive:
                _signal_group(self._pid, signal.SIGSTOP)
        try:
            answer = json.loads(line)
            if "value" in answer:
                return answer["value"]
            status, detail = answer["status"], str(answer["detail"])[:_LONGEST_DETAIL]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise self._ended("error", "it wrote to farm's socket") from None
        if status == "skipped":
            raise Skip(detail)
        raise Failure(
            status if status in _STATUSES else "error", detail, stage="build" if answer.get("is_build") else None
        )

    def require_bounded_memory(self) -> None:
        if (held := _resident_bytes(self._pid)) > self._rules.memory_bytes:
            limit = f"{self._rules.memory_bytes / 2**30:.3g} GiB"
            raise self._ended("oom", f"it took {held / 2**30:.3g} GiB of the host's memory, and {limit} is allowed")

    def _receive(self) -> bytes:
        line, waiting = b"", select.poll()
        waiting.register(self._channel, select.POLLIN)
        looked_at = started = time.monotonic()
        while not line.endswith(b"\n") and len(line) < _LONGEST_ANSWER:
            if waiting.poll(_TICK_S * 1000):
                if not (received := self._channel.recv(2**16)):
                    raise ConnectionResetError
                line += received
            if (now := time.monotonic()) - looked_at >= _TICK_S and not line.endswith(b"\n"):
                looked_at = now
                self.require_bounded_memory()
                if now - started > self._rules.timeout_s:
                    raise self._ended("timeout", f"it ran for over {self._rules.timeout_s:g} s")
        return line

    def _ended(self, status: str, cause: str) -> Failure:
        printed = ""
        if self.close.alive:
            size = os.fstat(self._log.fileno()).st_size
            printed = os.pread(self._log.fileno(), _TAIL_BYTES, max(0, size - _TAIL_BYTES)).decode(errors="replace")
        self.close()
        return Failure(status, f"{cause}\n{printed}".strip())


def remove_abandoned_scratch() -> None:
    """Of measuring processes that were ended, as when their run was cancelled."""
    for folder in _scratch_root().iterdir():
        if not Path("/proc", folder.name.partition("-")[0]).exists():
            shutil.rmtree(folder, ignore_errors=True)


def _scratch_root() -> Path:
    """Hosts and containers may share FARM_HOME, but not their process ids."""
    place = f"{socket.gethostname()}-{Path('/proc/self/ns/pid').stat().st_ino}"
    (root := Path(os.environ["FARM_HOME"], "candidates", "scratch", place)).mkdir(0o700, parents=True, exist_ok=True)
    return root


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def _signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, number)


def _resident_bytes(group: int) -> int:
    """Of a process group, without mapped files, which the kernel can drop, or the shared inputs."""
    pages = 0
    for process in (one for one in Path("/proc").iterdir() if one.name.isdigit()):
        with suppress(OSError, ValueError):
            if os.getpgid(int(process.name)) == group:
                _, resident, shared, *_ = map(int, (process / "statm").read_text().split())
                pages += resident - shared
    return pages * os.sysconf("SC_PAGE_SIZE")
