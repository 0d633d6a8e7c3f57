"""The card's memory as torch's allocator holds it: what a call takes, and what is kept for the next group."""

import time
from contextlib import suppress

import torch

from farm.measuring.compat import torch_internals
from farm.measuring.cuda.scrubbing import Scrubbing

_MEBI = 2**20
_SMALLEST_RESERVE, _OVERFLOW = 256 * _MEBI, 64 * _MEBI
_GROWTH = 4
_PADDING = 14 * _MEBI  # an odd number of the driver's pages


class Memory:
    def __init__(self, total_bytes: int) -> None:
        self._total = total_bytes
        self._before = self._group_peak = self._reserved = self._lasting = 0
        self._padding: torch.Tensor | None = None
        self._scrubbing = Scrubbing(_counts()["reserved_bytes"]["freed"])

    def start_counting(self) -> None:
        allocated = _counts()["allocated_bytes"]
        self._before, self._group_peak = allocated["current"], max(self._group_peak, allocated["peak"])
        torch.cuda.reset_peak_memory_stats(torch_internals.current_device())

    def peak(self) -> int:
        return _counts()["allocated_bytes"]["peak"] - self._before

    def shift(self, placement: int) -> None:
        self._padding = None
        if placement:
            self.release_all()
            self._padding = _allocate(placement * _PADDING)

    def keep_for_next_group(self) -> None:
        """Getting memory from the driver takes longer than a case, so one block is kept, with room to grow."""
        counts = _counts()
        lasting, reserved = counts["allocated_bytes"]["current"], counts["reserved_bytes"]["current"]
        used = max(self._group_peak, counts["allocated_bytes"]["peak"]) - lasting
        # A tensor that outlives its group, as cuBLAS's workspace does, would hold all of the block that it lies in.
        is_settled, self._lasting = lasting < self._lasting + _MEBI, lasting
        wanted, largest = max(_GROWTH * used, _SMALLEST_RESERVE), self._total // 8
        is_outgrown = is_settled and reserved > self._reserved + _OVERFLOW and 3 * used // 2 <= largest
        if is_outgrown or reserved - lasting > max(largest + _OVERFLOW, min(3 * used, self._total // 4)):
            self.release_all()
            if is_settled:
                self._reserve(min(wanted, largest))
        self._group_peak = 0
        torch.cuda.reset_peak_memory_stats(torch_internals.current_device())

    def release_huge_blocks(self) -> None:
        """A tensor that lasts would split such a block, and the card has no room for another."""
        reserved = _counts()["reserved_bytes"]["current"]
        if 2 * reserved > self._total and any(
            size > self._total - reserved for _, size in torch_internals.free_blocks()
        ):
            self.release_all()

    def release_all(self) -> None:
        self._reserved = 0
        torch.cuda.empty_cache()

    def wait_for_scrubbing(self) -> None:
        if seconds := self._scrubbing.seconds_for(_counts()["reserved_bytes"]["freed"]):
            time.sleep(seconds)

    def _reserve(self, size: int) -> None:
        with suppress(torch.OutOfMemoryError):
            _allocate(size)
        self._reserved = _counts()["reserved_bytes"]["current"]


def _allocate(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def _counts() -> dict[str, dict[str, int]]:
    # The flat form takes ten times as long.
    counts = torch.cuda.memory_stats_as_nested_dict(torch_internals.current_device())
    return {kind: counts[kind]["all"] for kind in ("allocated_bytes", "reserved_bytes")}
