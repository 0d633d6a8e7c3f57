"""The driver zeroes the memory that it is given back, in the background. Nothing may be timed meanwhile.

No call waits for that or tells of it. On an H100 it runs at about 400 GB/s, and slows memory-bound kernels by 16%.
"""

_BYTES_PER_S = 2.5e11

AFTER_A_PROCESS_S = 0.3  # what it held is not known; this is enough for 120 GB at an H100's rate


class Scrubbing:
    def __init__(self, freed_bytes: int = 0) -> None:
        self._freed_bytes = freed_bytes

    def seconds_for(self, freed_bytes: int) -> float:
        """How long to wait for what is new in this running total, which a benchmark may have reset."""
        new_bytes = freed_bytes - self._freed_bytes if freed_bytes >= self._freed_bytes else freed_bytes
        self._freed_bytes = freed_bytes
        return min(new_bytes / _BYTES_PER_S, AFTER_A_PROCESS_S)
