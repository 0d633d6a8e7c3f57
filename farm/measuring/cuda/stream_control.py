"""What farm itself runs on the GPU around a sample."""

import ctypes
import time

import torch

from farm.measuring.compat import torch_internals
from farm.measuring.cuda.cupti import ActivityRecorder
from farm.measuring.cuda.hold import Hold

_REACHES_CARD_S = 1e-5  # a launch, once it has returned
_LONGEST_LAUNCH_S = 4e-4  # a launch takes some 20 µs, and a process's turn on the card 1 ms or more
_PROBES, _PROBE_EVERY_S = 4, 0.1


class StreamControl:
    def __init__(self, l2_bytes: int) -> None:
        self.recorder = ActivityRecorder()
        self._l2_bytes = l2_bytes
        self._found_free_at = 0.0
        self._buffers: tuple[torch.Tensor, torch.Tensor] | None = None
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._hold = Hold(self._driver)
        self.get_ready()

    def get_ready(self) -> None:
        """Takes its memory now, so that no call is charged with it."""
        self._buffer("cold")

    def step_aside(self) -> None:
        """Until the next sample, for code that reads torch's memory counts or keeps its own time."""
        self.recorder.stop()
        self._buffers = None

    def is_card_busy(self) -> bool:
        """Whether a tiny kernel has to wait, time after time, for another process's turn on the card to end."""
        if time.monotonic() - self._found_free_at < _PROBE_EVERY_S:
            return False
        torch_internals.synchronize()
        for _ in range(_PROBES):
            started = time.perf_counter()
            torch_internals.spin(1)
            torch_internals.synchronize()
            if time.perf_counter() - started < _LONGEST_LAUNCH_S:
                self._found_free_at = time.monotonic()
                return False
        return True

    def settle(self, cache: str) -> None:
        torch_internals.synchronize()
        # Lines loaded with evict_last, as torch.compile loads them, would outlive the flush, for every rival.
        if cache == "cold":
            self._driver.cuCtxResetPersistingL2Cache()  # it fails harmlessly on a card that has no such lines

    def hold(self, limit_s: float, cache: str) -> None:
        """Keeps the stream busy until `release`. A flush comes next, and outlasts the last launch's way to the card."""
        self._hold.begin(limit_s, 0 if cache == "cold" else _REACHES_CARD_S)

    def release(self) -> None:
        self._hold.release()

    def open(self, cache: str) -> None:
        """Sets the cache, with a kernel that also marks the sample's start in the records."""
        self._buffer(cache).fill_(0)

    def close(self) -> None:
        self._buffer("warm").fill_(0)

    def poison(self, address: int, size: int) -> None:
        """All ones is NaN in every float format."""
        if error := self._driver.cuMemsetD32_v2(ctypes.c_uint64(address), -1, ctypes.c_size_t(size // 4)):
            raise RuntimeError(f"cannot fill free memory: CUDA error {error}")

    def _buffer(self, cache: str) -> torch.Tensor:
        if self._buffers is None:
            whole = torch.empty(2 * self._l2_bytes // 8, dtype=torch.uint64, device="cuda")
            self._buffers = whole[:1], whole
        return self._buffers[cache == "cold"]
