"""Compiles kernels and extensions into their caches, in forks of this process, on the host's spare cores.

A core, a kernel and an extension are each claimed host-wide, so that workers share the cores and do no work twice.
"""

import array
import fcntl
import gc
import os
import signal
import socket
import struct
import termios
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from uuid import NAMESPACE_OID, uuid5

from farm.adapters.extensions import Extension
from farm.host.claims import claim
from farm.host.cores import claim_core, spare_cores
from farm.measuring.compat.triton_hooks import Compilation

MOST_JOBS = 1024  # in one dispatch, so that their numbers fit in the smallest pipe
_NUMBER = struct.Struct("I")
_POLL_S = 0.005
_LAST_JOB_S = 5
_LONGEST_WAIT_S = 60  # for another process, which may be getting no share of a busy host

Job = Callable[[], None]


def claim_kernel(compilation: Compilation) -> socket.socket | None:
    return claim(f"kernel-{compilation.name}")


def wait_for_kernel(compilation: Compilation) -> AbstractContextManager[object]:
    """Until no other process is compiling it. None begins to, inside the context that is returned."""
    deadline = time.monotonic() + _LONGEST_WAIT_S
    while not (held := claim_kernel(compilation)) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return held or nullcontext()


def claim_extension(extension: Extension) -> socket.socket | None:
    return claim(f"extension-{uuid5(NAMESPACE_OID, str(extension.folder)).hex}")


def build_extension(extension: Extension, capability: tuple[int, int] | None) -> None:
    if held := claim_extension(extension):
        with held:
            extension.build_in_fork(capability)


def compile_kernel(compilation: Compilation) -> None:
    if held := claim_kernel(compilation):
        with held:
            kernel = compilation.run()
            if launcher := claim(f"launcher-{compilation.launcher_name}"):  # many kernels share one
                with launcher:
                    compilation.build_launcher(kernel)


class CompilerPool:
    def __init__(self) -> None:
        self.cores = spare_cores()
        self._queues: list[int] = []  # oldest first: a pipe for each dispatch, holding the jobs that nobody has begun
        self._dispatchers: list[int] = []

    def backlog(self) -> list[int]:
        """For each dispatch that has any, how many of its jobs wait."""
        self._dispatchers = [pid for pid in self._dispatchers if not os.waitpid(pid, os.WNOHANG)[0]]
        while self._queues and not _waiting(self._queues[0]):
            os.close(self._queues.pop(0))
        return [_waiting(queue) for queue in self._queues]

    def dispatch(self, jobs: Sequence[Job]) -> None:
        """Returns at once. Jobs begin in order, after those of earlier dispatches."""
        queue, inlet = os.pipe()
        os.write(inlet, b"".join(map(_NUMBER.pack, range(len(jobs)))))
        os.close(inlet)
        self._queues.append(queue)
        self._dispatchers.append(_in_fork(lambda: self._hand_out(jobs)))

    def close(self) -> None:
        """Drops the jobs that wait, and returns when no fork is left."""
        while self._queues:
            os.read(queue := self._queues.pop(), MOST_JOBS * _NUMBER.size)
            os.close(queue)
        deadline = time.monotonic() + _LAST_JOB_S
        for pid in self._dispatchers:
            with suppress(ChildProcessError, ProcessLookupError):  # the user's code may reap children too
                while not os.waitpid(pid, os.WNOHANG)[0]:
                    if time.monotonic() > deadline:
                        os.killpg(pid, signal.SIGKILL)
                    time.sleep(_POLL_S)
        self._dispatchers.clear()

    def _hand_out(self, jobs: Sequence[Job]) -> None:
        os.setpgid(0, 0)  # so that its compilers can be ended with it
        gc.freeze()  # freeing a tensor would call CUDA, which a fork cannot
        os.nice(19)
        *earlier, queue = self._queues
        while any(map(_waiting, earlier)):
            time.sleep(_POLL_S)
        compilers: list[int] = []
        while _waiting(queue) and len(compilers) < len(jobs):
            if core := claim_core(self.cores):
                with core:  # the fork holds it from here on
                    compilers.append(_in_fork(lambda: _compile(jobs, queue)))
            else:
                time.sleep(_POLL_S)
        for pid in compilers:
            os.waitpid(pid, 0)


def _compile(jobs: Sequence[Job], queue: int) -> None:
    while number := os.read(queue, _NUMBER.size):
        with suppress(Exception):  # the measuring process will meet the same error, and report it
            jobs[_NUMBER.unpack(number)[0]]()


def _waiting(queue: int) -> int:
    size = array.array("i", [0])
    fcntl.ioctl(queue, termios.FIONREAD, size)
    return size[0] // _NUMBER.size


def _in_fork(work: Callable[[], None]) -> int:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # CUDA's threads are not needed there
        pid = os.fork()
    if pid == 0:
        try:
            silence = os.open(os.devnull, os.O_WRONLY)  # nobody reads the output between steps, so it would fill up
            os.dup2(silence, 1)
            os.dup2(silence, 2)
            work()
        finally:
            os._exit(0)
    return pid
