"""The timers. Each takes a round of samples of one call; docs/measuring.md says why they work as they do."""

import ctypes
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Protocol

import torch

from farm_workers.measuring import internals
from farm_workers.measuring.internals import DeviceRecord
from farm_workers.measuring.protocol import KernelTime, Round

_CYCLES_PER_S = 2e9  # a slower clock only makes a hold longer
_SHORTEST_HOLD_S = 1e-4
_MISSES_ALLOWED = 4
_MAX_KERNELS = 64
_MARK = "FillFunctor<unsigned long>"  # in the name of the kernel that fills uint64, which users' code has no use for

WAITS_FOR_GPU = (
    "it waits for the GPU during the call (as .item() does), or launches more than the stream can queue, "
    "so its time includes gaps left by the host"
)
NO_RECORDS = "the profiler gave no usable records, so CUDA events timed it; they add about 3 µs and miss side streams"


class Timed(Protocol):
    def ready(self) -> None: ...
    def run(self) -> None: ...


class Timer(Protocol):
    def take(self, call: Timed, count: int, seconds: float) -> Round:
        """Takes `count` samples, or as many as fit in `seconds`, but at least one."""


class Stage:
    """Sets the GPU's cache before a sample, with a kernel that also marks the sample's start in the records."""

    def __init__(self, l2_bytes: int) -> None:
        self._buffer = torch.empty(2 * l2_bytes // 8, dtype=torch.uint64, device="cuda")
        self._word = self._buffer[:1]
        self._driver = ctypes.CDLL("libcuda.so.1")

    def settle(self, cache: str) -> None:
        torch.cuda.synchronize()
        # Lines loaded with evict_last, as torch.compile loads them, would outlive the flush, for every rival.
        if cache == "cold":
            self._driver.cuCtxResetPersistingL2Cache()  # it fails harmlessly on a card that has no such lines

    def open(self, cache: str) -> None:
        (self._buffer if cache == "cold" else self._word).fill_(0)

    def close(self) -> None:
        self._word.fill_(0)


class WallTimer:
    """From the call to the end of its work, by the host's clock. With no stage, it is on a CPU."""

    def __init__(self, stage: Stage | None, cache: str = "warm") -> None:
        self._stage, self._cache = stage, cache

    def take(self, call: Timed, count: int, seconds: float) -> Round:
        taken = Round("wall", self._cache)
        for _ in _until_enough(taken, count, seconds):
            call.ready()
            if self._stage:
                self._stage.settle(self._cache)
                self._stage.open(self._cache)
                torch.cuda.synchronize()
            started = time.perf_counter_ns()
            call.run()
            returned = ended = time.perf_counter_ns()
            if self._stage:
                torch.cuda.synchronize()
                ended = time.perf_counter_ns()
            taken.host_us.append((returned - started) / 1e3)
            taken.samples_us.append((ended - started) / 1e3)
        return taken


class HeldTimer:
    """The GPU spins while the host queues the call, so a sample holds no launch gaps.

    A sample runs from the first start to the last end in the profiler's records, on whatever stream.
    """

    def __init__(self, stage: Stage, cache: str) -> None:
        self._stage, self._cache = stage, cache
        self._hold_s = 5 * _SHORTEST_HOLD_S
        self._can_be_held = self._has_records = True
        self._gate = torch.cuda.Event()

    def take(self, call: Timed, count: int, seconds: float) -> Round:
        # The profiler drops records once in a while, so one failure is no reason to give it up.
        for _ in range(3 if self._has_records else 0):
            taken = Round("gpu", self._cache)
            with internals.device_records() as records:
                kept = self._sample(call, taken, count, seconds, use_events=False)
            if (calls := _between_marks(records, len(kept))) is not None:
                calls = [one for one, keep in zip(calls, kept, strict=True) if keep]
                taken.samples_us = [_span_us(one) for one in calls if one]
                taken.kernels = _kernel_times(calls)
                return taken
        self._has_records = False
        taken = Round("events", self._cache, warnings=[NO_RECORDS])
        self._sample(call, taken, count, seconds, use_events=True)
        return taken

    def _sample(self, call: Timed, taken: Round, count: int, seconds: float, use_events: bool) -> list[bool]:
        """Returns, for each call made, whether it counts."""
        kept: list[bool] = []
        misses = 0
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in _until_enough(taken, count, seconds):
            call.ready()
            self._stage.settle(self._cache)
            held_at = time.perf_counter()
            internals.spin(int(self._hold_s * _CYCLES_PER_S))
            self._stage.open(self._cache)
            gate = start if use_events else self._gate
            gate.record()
            called_at = time.perf_counter()
            call.run()
            returned_at = time.perf_counter()
            if use_events:
                end.record()
            was_held = not gate.query()
            torch.cuda.synchronize()
            self._stage.close()

            misses = 0 if was_held else misses + 1
            self._can_be_held &= misses <= _MISSES_ALLOWED
            wanted = min(2 * (returned_at - held_at) + _SHORTEST_HOLD_S, 8 * self._hold_s)
            self._hold_s = wanted if self._can_be_held else _SHORTEST_HOLD_S
            kept.append(was_held or not self._can_be_held)
            if kept[-1]:
                taken.host_us.append((returned_at - called_at) * 1e6)
                taken.samples_us += [start.elapsed_time(end) * 1e3] if use_events else []
        if not self._can_be_held:
            taken.warnings.append(WAITS_FOR_GPU)
        return kept


def _until_enough(taken: Round, count: int, seconds: float) -> Iterator[None]:
    deadline = time.perf_counter() + seconds
    while not taken.host_us or (len(taken.host_us) < count and time.perf_counter() < deadline):
        yield


def _between_marks(records: list[DeviceRecord], calls: int) -> list[list[DeviceRecord]] | None:
    marks = [index for index, record in enumerate(records) if _MARK in record.name]
    if len(marks) != 2 * calls:
        return None
    return [records[opened + 1 : closed] for opened, closed in zip(marks[::2], marks[1::2], strict=True)]


def _span_us(records: list[DeviceRecord]) -> float:
    return (max(record.end_ns for record in records) - min(record.start_ns for record in records)) / 1e3


def _kernel_times(calls: list[list[DeviceRecord]]) -> list[KernelTime]:
    by_name: dict[str, dict[int, list[DeviceRecord]]] = defaultdict(lambda: defaultdict(list))
    for number, records in enumerate(calls):
        for record in records:
            by_name[record.name][number].append(record)
    kernels = []
    for name, by_call in list(by_name.items())[:_MAX_KERNELS]:
        launches = list(by_call.values())
        time_ns = statistics.median(sum(one.end_ns - one.start_ns for one in records) for records in launches)
        kernels.append(KernelTime(name[:300], time_ns / 1e3, len(launches[-1]), *launches[-1][0].resources()))
    return kernels
