"""What farm itself runs on the GPU around a sample."""

import ctypes

import torch

from farm_workers.measuring import internals
from farm_workers.measuring.cupti import Recorder

_CYCLES_PER_S = 2e9  # a slower clock only makes a hold longer


class Stage:
    def __init__(self, l2_bytes: int) -> None:
        self.recorder = Recorder()
        self._buffer = torch.empty(2 * l2_bytes // 8, dtype=torch.uint64, device="cuda")
        self._word = self._buffer[:1]
        self._driver = ctypes.CDLL("libcuda.so.1")

    def settle(self, cache: str) -> None:
        internals.synchronize()
        # Lines loaded with evict_last, as torch.compile loads them, would outlive the flush, for every rival.
        if cache == "cold":
            self._driver.cuCtxResetPersistingL2Cache()  # it fails harmlessly on a card that has no such lines

    def hold(self, seconds: float) -> None:
        """Keeps the stream busy. It ends by itself, so a call that synchronizes cannot deadlock on it."""
        internals.spin(int(seconds * _CYCLES_PER_S))

    def open(self, cache: str) -> None:
        """Sets the cache, with a kernel that also marks the sample's start in the records."""
        (self._buffer if cache == "cold" else self._word).fill_(0)

    def close(self) -> None:
        self._word.fill_(0)

    def poison(self, address: int, size: int) -> None:
        self._driver.cuMemsetD8_v2(ctypes.c_uint64(address), ctypes.c_ubyte(0xFF), ctypes.c_size_t(size))
