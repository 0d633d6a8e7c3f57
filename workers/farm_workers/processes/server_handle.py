"""The worker's handle on a fork server, which makes measuring processes."""

import select
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress

import msgspec

from farm_workers.processes.libraries import Libraries

_FORK_S = 300  # the first fork waits for torch to be imported
_REAP_S = 60


class Unhealthy(Exception):
    """This worker cannot measure anything for now, through no fault of the case."""


class ForkServer:
    def __init__(
        self, python: str, environment: dict[str, str], wrapper: Sequence[str] = (), libraries: Libraries | None = None
    ) -> None:
        self.reaped_at = float("-inf")
        self._is_ready = libraries is None
        self._lock = threading.Lock()  # scouts of graphs start side by side
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        command = [*wrapper, python, "-P", "-m", "farm_workers.processes.forkserver"]
        with theirs, tempfile.TemporaryFile() if libraries else nullcontext() as orders:
            if orders:
                orders.write(msgspec.json.encode(libraries))
                orders.seek(0)
            self._process = subprocess.Popen(
                [*command, *["--libraries"] * bool(libraries), str(theirs.fileno())],
                env=environment,
                stdin=orders or subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def is_ready(self, patience_s: float = 0) -> bool:
        """One that was given libraries takes no orders until it has said that it has them."""
        if not self._is_ready and select.select([self._control], [], [], patience_s)[0]:
            self._is_ready = bool(self._control.recv(64))
        return self._is_ready

    def fork(self, channel: int, output: int) -> int:
        return self._ask(b"fork", [channel, output], _FORK_S)

    def reap(self, pid: int) -> int:
        """Kills the process and its session. Returns its exit status, or minus the signal that ended it."""
        status = self._ask(b"reap %d" % pid, [], _REAP_S)
        self.reaped_at = time.monotonic()
        return status

    def close(self, patience_s: float = 0) -> None:
        """A wrapper may need a while to finish."""
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_s)
        self._process.kill()
        self._process.wait()

    def _ask(self, request: bytes, descriptors: list[int], timeout: float) -> int:
        try:
            with self._lock:
                self._control.settimeout(timeout)
                socket.send_fds(self._control, [request], descriptors)
                return int(self._control.recv(64))
        except (OSError, ValueError):
            self.close()
            raise Unhealthy("the process that imports torch ended or hung; `farm workers logs` may say why") from None
