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
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from farm.adapters.candidates import limits
from farm.adapters.candidates.manifest import Problem, Rules
from farm.adapters.modules import Location
from farm.api import Skip
from farm.host.secrets import environment_for_unread_code
from farm.measuring.protocol import Failure

_EXIT_S = 10
_LONGEST_ANSWER, _LONGEST_DETAIL, _TAIL_BYTES = 2**20, 6000, 2000
_STATUSES = ("wrong", "error", "oom", "crashed")  # that a sandbox may claim


class SandboxServer:
    """Forks sandboxes, in which `module` runs."""

    def __init__(self, module: str, has_gpu: bool) -> None:
        self._module, self._has_gpu = module, has_gpu

    def start(self) -> None:
        """Returns at once, while it imports torch."""
        environment = environment_for_unread_code() | ({} if self._has_gpu else {"CUDA_VISIBLE_DEVICES": ""})
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", "-m", f"{__package__}.server_process", self._module, str(theirs.fileno())]
            process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        weakref.finalize(self, _end, process)

    def fork(self, descriptors: list[int]) -> int:
        try:
            socket.send_fds(self._control, [b"f"], descriptors)
            return int(self._control.recv(64))
        except (OSError, ValueError):
            raise Failure("error", "the process that starts candidates has ended", fatal=True) from None


class Sandbox:
    def __init__(self, server: SandboxServer, rules: Rules, shared: int | None) -> None:
        """`shared` is the descriptor of the shared memory, which a builder does without."""
        self._rules, stack = rules, ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self._scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix=f"{os.getpid()}-", dir=_scratch_root(), ignore_cleanup_errors=True)
        )
        self._log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115, the stack closes it
        self._channel, theirs = map(stack.enter_context, socket.socketpair())
        self._pid = server.fork([theirs.fileno(), self._log.fileno(), *([] if shared is None else [shared])])
        theirs.close()
        stack.callback(_end_group, self._pid)
        self._channel.settimeout(rules.timeout_s)

    def entry(self, location: Location, problem: Problem, name: str | None) -> dict[str, Any]:
        """What its process needs to confine itself, and then to import this candidate."""
        own = {name: problem.candidates[name]} if name else {}
        # Only identical source shares a cache, so none can be spoiled for another, and names need not differ.
        cache = Path(os.environ["FARM_HOME"], "candidates", own[name].digest if name else "none")
        cache.mkdir(0o700, parents=True, exist_ok=True)
        return {
            "location": asdict(location),
            "problem": asdict(replace(problem, candidates=own)),
            "scratch": self._scratch,
            "cache": str(cache),
            "is_confined": self._rules.is_confined,
        }

    def ask(self, step: str, **arguments: Any) -> Any:
        self.send(step=step, **arguments)
        return self.receive()

    def send(self, **request: Any) -> None:
        line = json.dumps(request).encode() + b"\n"
        _signal_group(self._pid, signal.SIGCONT)
        with suppress(OSError):  # a process that has ended is found when its answer is awaited
            self._channel.sendall(line)

    def receive(self, is_limited: bool = True) -> Any:
        """Raises Failure or Skip if the step fails. The value is the candidate's word, so it may be anything."""
        try:
            line = self._read_line(is_limited)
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

    def require_within_limits(self, spent_s: float = 0.0) -> None:
        if failure := limits.exceeded(self._rules, self._pid, spent_s):
            if failure.status == "timeout":
                with suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGUSR2)  # it prints where it is
                time.sleep(limits.TICK_S)
            raise self._ended(failure.status, failure.detail)

    def _read_line(self, is_limited: bool) -> bytes:
        line, waiting = b"", select.poll()
        waiting.register(self._channel, select.POLLIN)
        looked_at = started = time.monotonic()
        while not line.endswith(b"\n") and len(line) < _LONGEST_ANSWER:
            if waiting.poll(limits.TICK_S * 1000):
                if not (received := self._channel.recv(2**16)):
                    raise ConnectionResetError
                line += received
            if is_limited and (now := time.monotonic()) - looked_at >= limits.TICK_S and not line.endswith(b"\n"):
                looked_at = now
                self.require_within_limits(now - started)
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


def _end_group(group: int) -> None:
    """Returns when its first process has gone, since the card is busy with it until then."""
    _signal_group(group, signal.SIGKILL)
    deadline = time.monotonic() + _EXIT_S
    while Path("/proc", str(group)).exists() and time.monotonic() < deadline:
        time.sleep(0.001)
