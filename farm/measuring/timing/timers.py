"""The timers. Each takes a round of samples of one call; docs/measuring.md says why they work as they do."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from farm.measuring import warning_texts
from farm.measuring.compat import torch_internals
from farm.measuring.cuda.stream_control import StreamControl
from farm.measuring.protocol import Round
from farm.measuring.timing import timeline

_FIRST_LIMIT_S = 3e-4  # of a hold
_MISSES_ALLOWED = 5
_NEEDS_NO_WARMING_US = 5000


class Timed(Protocol):
    def rebind(self) -> None:
        """The host's part of getting ready, which may overlap the last sample."""

    def ready(self) -> None: ...
    def run(self) -> None: ...


@dataclass(frozen=True)
class Plain:
    """A function that needs nothing set up, but perhaps its tensors' gradients cleared."""

    function: Callable[[], object]
    with_gradients: Sequence[torch.Tensor] = ()

    def rebind(self) -> None:
        for tensor in self.with_gradients:
            tensor.grad = None

    def ready(self) -> None:
        pass

    def run(self) -> None:
        self.function()


class Timer(Protocol):
    flushes: bool  # the cache, before each sample

    def take(self, call: Timed, count: int, seconds: float) -> Round:
        """Takes at most `count` samples, for at most `seconds`, but at least one."""


class WallTimer:
    """From the call to the end of its work, by the host's clock. With no control, it is on a CPU."""

    def __init__(self, control: StreamControl | None, cache: str = "warm") -> None:
        self._control, self._cache = control, cache
        self.flushes = cache == "cold"
        self._needs_warming = control is not None

    def take(self, call: Timed, count: int, seconds: float) -> Round:
        taken = Round("wall", self._cache)
        if self._control:
            self._control.recorder.stop()
        if self._needs_warming:
            _warm_up(call)
        for _ in _until_enough(taken, count, seconds):
            call.rebind()
            call.ready()
            if self._control:
                self._control.settle(self._cache)
                self._control.open(self._cache)
                torch_internals.synchronize()
            started = time.perf_counter_ns()
            call.run()
            returned = ended = time.perf_counter_ns()
            if self._control:
                torch_internals.synchronize()
                ended = time.perf_counter_ns()
            taken.host_us.append((returned - started) / 1e3)
            taken.samples_us.append((ended - started) / 1e3)
        taken.card_was_busy = self._control is not None and self._control.is_card_busy()
        self._needs_warming &= _is_short(taken)
        return taken


class HeldTimer:
    """The GPU spins while the host queues the call, so a sample holds no launch gaps.

    A sample runs from the first start to the last end in the profiler's records, on whatever stream.
    """

    def __init__(self, control: StreamControl, cache: str) -> None:
        self._control, self._cache = control, cache
        self.flushes = cache == "cold"
        self._limit_s = _FIRST_LIMIT_S
        self._can_be_held = self._has_records = self._needs_warming = True
        self._gate = torch.cuda.Event()

    def take(self, call: Timed, count: int, seconds: float) -> Round:
        if self._needs_warming:
            _warm_up(call)
        taken = self._by_records(call, count, seconds) or self._by_events(call, count, seconds)
        taken.waits_for_gpu, taken.card_was_busy = not self._can_be_held, self._control.is_card_busy()
        self._needs_warming = _is_short(taken)
        return taken

    def _by_records(self, call: Timed, count: int, seconds: float) -> Round | None:
        # The profiler drops records once in a while, so one failure is no reason to give it up.
        for _ in range(3 if self._has_records else 0):
            taken = Round("gpu", self._cache)
            with self._control.recorder.recording() as records:
                kept = self._sample(call, taken, count, seconds, self._gate, None)
            if (works := timeline.between_marks(records, len(kept))) is not None:
                works = [work for work, keep in zip(works, kept, strict=True) if keep and work.records]
                taken.samples_us = [work.time_us for work in works]
                taken.kernels = timeline.kernel_times(works)
                taken.warnings += [warning_texts.STREAM_DOES_NOT_WAIT] if any(one.has_escaped for one in works) else []
                return taken
            self._control.recorder.stop()
        self._has_records = False
        return None

    def _by_events(self, call: Timed, count: int, seconds: float) -> Round:
        taken = Round("events", self._cache, warnings=[warning_texts.NO_RECORDS])
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._sample(call, taken, count, seconds, start, end)
        return taken

    def _sample(
        self,
        call: Timed,
        taken: Round,
        count: int,
        seconds: float,
        gate: torch.cuda.Event,
        end: torch.cuda.Event | None,
    ) -> list[bool]:
        """Returns, for each call made, whether it counts. With an `end`, the two events time it."""
        kept: list[bool] = []
        misses, stream = 0, torch.cuda.current_stream()
        for _ in _until_enough(taken, count, seconds):
            call.rebind()
            torch_internals.synchronize()
            call.ready()
            self._control.settle(self._cache)
            held_at = time.perf_counter()
            if self._can_be_held:
                self._control.hold(self._limit_s, self._cache)
            self._control.open(self._cache)
            gate.record(stream)
            called_at = time.perf_counter()
            call.run()
            returned_at = time.perf_counter()
            if end:
                end.record(stream)
            was_held = self._can_be_held and not gate.query()
            self._control.release()
            if threading.active_count() > 1:  # what another thread launches before the card is idle counts too
                torch_internals.synchronize()
            self._control.close()

            misses = 0 if was_held else misses + 1
            self._can_be_held &= misses <= _MISSES_ALLOWED
            # Only a call that waits for the GPU pays for a long limit.
            self._limit_s = min((4 if was_held else 2) * (returned_at - held_at), 8 * self._limit_s)
            kept.append(was_held or not self._can_be_held)
            if kept[-1]:
                taken.host_us.append((returned_at - called_at) * 1e6)
            if kept[-1] and end:
                end.synchronize()
                taken.samples_us.append(gate.elapsed_time(end) * 1e3)
        torch_internals.synchronize()
        return kept


def _warm_up(call: Timed) -> None:
    """A rival has run since the last round, and has taken the caches for code, addresses and data."""
    call.rebind()
    call.ready()
    call.run()


def _is_short(taken: Round) -> bool:
    return min(taken.samples_us, default=0) < _NEEDS_NO_WARMING_US


def _until_enough(taken: Round, count: int, seconds: float) -> Iterator[None]:
    deadline = time.perf_counter() + seconds
    while not taken.host_us or (len(taken.host_us) < count and time.perf_counter() < deadline):
        yield
