"""The worker's handle on a measuring process."""

import os
import select
import signal
import socket
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec
import psutil

from farm.host.processes import kill_descendants
from farm.measuring.protocol import Failure, Versions
from farm.records import RETRIED
from farm_workers.processes.dependencies import Read
from farm_workers.processes.polling import spin_until_readable
from farm_workers.processes.script_imports import ImportReport
from farm_workers.processes.server_handle import ForkServer, Unhealthy

Answer = TypeVar("Answer")

_TICK_S = 0.1
_GLANCE_S = 0.02  # most imports are over by then
_SILENT_S = 20
_TAIL_BYTES = 4000
_TICKS_FOR_SIGTERM = 20


class Misfit(Exception):
    """The libraries that its fork server had imported are not what the script would have got. Its process has ended."""


class MeasuringProcess:
    def __init__(self, server: ForkServer, interrupt: Callable[[], None], spins: bool) -> None:
        """`interrupt` is called while a step is awaited, and may raise to end the process."""
        self.is_alive = True
        self.has_failed = False  # in any step
        self.versions: Versions | None = None  # once it has started
        self.on_imports: Callable[[ImportReport], None] = lambda report: None
        self.on_early_reads: Callable[[list[Read]], None] = lambda reads: None
        self.on_silence: Callable[[], None] = lambda: None  # for long enough that it may be waiting for a scout
        self._server, self._interrupt, self._spins = server, interrupt, spins
        self._tail = self._unread = b""
        self._reads: list[Read] = []
        self._waited_s = 0.0  # for the present step
        self._channel, theirs = socket.socketpair()
        self._output, their_output = os.pipe()
        try:
            self._pid = server.fork(theirs.fileno(), their_output)
        except Unhealthy:
            self._close()
            raise
        finally:
            theirs.close()
            os.close(their_output)
        os.set_blocking(self._output, False)

    def ask(
        self,
        step: str,
        answer: type[Answer],
        timeout: float,
        meanwhile: Callable[[dict[str, str]], Iterable[None]] = lambda _: (),
        before_graph: Callable[[], None] = lambda: None,
        **arguments: Any,
    ) -> Answer:
        """Raises Failure if the step fails, the process dies or the time runs out.

        While the process waits for a kernel to compile, `meanwhile` may use the card, yielding whenever it can stop.
        `before_graph` has the card for as long as it likes.
        """
        with self._asking(step, arguments):
            while "stalled" in (reply := self._next_reply(timeout)):
                if reply["stalled"]:
                    self._lend_card(meanwhile(reply["choices"]), timeout)
                    continue
                if "lacks_graph" in reply:
                    before_graph()
                self._send(b"")
        return self._answer_in(reply, answer)

    def ask_in_turns(
        self, step: str, answer: type[Answer], timeout: float, **arguments: Any
    ) -> Generator[None, None, Answer]:
        """Like `ask`, but it keeps yielding while the process stalls. That stays off the card until this resumes."""
        with self._asking(step, arguments):
            while "stalled" in (reply := self._next_reply(timeout)):
                if not reply["stalled"]:
                    self._send(b"")
                while reply["stalled"] and not (self._unread or select.select([self._channel], [], [], _GLANCE_S)[0]):
                    self._interrupt()
                    self._drain()
                    yield
        return self._answer_in(reply, answer)

    @contextmanager
    def _asking(self, step: str, arguments: dict[str, Any]) -> Iterator[None]:
        """A process whose answer is not awaited to the end can take no other step."""
        self._waited_s = 0.0
        try:
            self._send(msgspec.json.encode({"step": step, **arguments}))
            yield
        except BaseException:
            self.end()
            raise

    def _next_reply(self, timeout: float) -> dict[str, Any]:
        while "early_reads" in (reply := msgspec.json.decode(self._receive(timeout))):
            self._reads += (reads := [Read(*one) for one in reply["early_reads"]])
            self.on_early_reads(reads)
        return reply

    def _answer_in(self, reply: dict[str, Any], answer: type[Answer]) -> Answer:
        self._reads += [Read(*one) for one in reply.get("reads", ())]
        if "imports" in reply:
            self.on_imports(report := msgspec.convert(reply["imports"], ImportReport))
            if not report.fits:
                self.end()
                raise Misfit
        if "value" in reply:
            return msgspec.convert(reply["value"], answer)
        failure = Failure(**reply["failure"])
        self.has_failed |= failure.status in RETRIED
        if failure.fatal:
            self.end()
        raise failure

    def is_running(self) -> bool:
        """Notices a process that died between steps, which is no case's fault."""
        if self.is_alive and select.select([self._channel], [], [], 0)[0]:
            self.end()
        return self.is_alive

    def take_reads(self) -> list[Read]:
        """What it has read since this was last called."""
        reads, self._reads = self._reads, []
        return reads

    def take_output(self) -> str:
        """The end of what it has printed since this was last called."""
        tail, self._tail = self._tail, b""
        return tail.decode(errors="replace").strip()

    def end(self) -> int | None:
        if not self.is_alive:
            return None
        self.is_alive = False
        kill_descendants(self._pid)
        try:
            return self._server.reap(self._pid)
        except Unhealthy:
            with suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
            return None
        finally:
            self._drain()
            self._close()

    def _send(self, line: bytes) -> None:
        with suppress(OSError):  # a dead process is found when its answer is awaited
            self._channel.sendall(line + b"\n")

    def _lend_card(self, work: Iterable[None], timeout: float) -> None:
        before = time.monotonic()
        for _ in () if self._unread else work:
            self._drain()
            if select.select([self._channel], [], [], 0)[0]:
                return  # it may have been ready for a while, so this stretch is not counted against it
            self._waited_s, before = self._waited_s + time.monotonic() - before, time.monotonic()
            if self._waited_s > timeout:
                return

    def _receive(self, timeout: float) -> bytes:
        sources: list[Any] = [self._channel, self._output]
        looked_at, before = self._waited_s, time.monotonic()
        silent_at = self._waited_s + min(_SILENT_S, (timeout - self._waited_s) / 2)
        if self._spins and not self._unread:
            spin_until_readable(self._channel)
        while b"\n" not in self._unread:
            self._interrupt()
            if self._waited_s > timeout:
                raise self._timed_out()
            if self._waited_s > silent_at:
                self.on_silence()
            readable = select.select(sources, [], [], _TICK_S)[0]
            now = time.monotonic()
            self._waited_s += min(now - before, 1.0)  # time during which the host was frozen is not its
            before = now
            if self._output in readable and not self._drain():
                sources.remove(self._output)
            if self._channel in readable:
                try:
                    received = self._channel.recv(2**16)
                except OSError:
                    received = b""
                if not received:
                    raise self._crashed()
                self._unread += received
            elif self._waited_s - looked_at > _TICK_S:
                looked_at = self._waited_s
                if self._has_exited():  # a child of its own keeps the socket open
                    raise self._crashed()
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def _drain(self) -> bool:
        """Keeps only the end of the output. Returns False once nothing can write to it."""
        try:
            printed = os.read(self._output, 2**20)
        except BlockingIOError:
            return True
        self._tail = (self._tail + printed[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return bool(printed)

    def _has_exited(self) -> bool:
        try:
            return psutil.Process(self._pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def _crashed(self) -> Exception:
        status = self.end()
        if status is None:
            return Unhealthy("the fork server ended, and the measuring process with it")
        for _ in range(_TICKS_FOR_SIGTERM if status == -signal.SIGTERM else 0):
            self._interrupt()  # if the whole job is being ended, the worker's turn comes next, and no case is to blame
            time.sleep(_TICK_S)
        if status >= 0:
            cause = f"the process exited with status {status}"
        else:
            name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
            cause = f"the process was ended by {name}"
            cause += ", as when the host runs out of memory" if -status == signal.SIGKILL else ""
        return Failure("crashed", f"{cause}\n{self.take_output()}".strip(), fatal=True)

    def _timed_out(self) -> Failure:
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGUSR2)  # it prints where it is
            select.select([self._output], [], [], 0.2)
            time.sleep(0.02)
        self.end()
        return Failure("timeout", f"it ran past its timeout\n{self.take_output()}".strip(), fatal=True)

    def _close(self) -> None:
        self._channel.close()
        os.close(self._output)
