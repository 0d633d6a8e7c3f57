"""What a worker knows of its card apart from the samples: its clock, its other users and its ceilings."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from farm import gpus
from farm_workers import warning_texts
from farm_workers.measuring.protocol import Ceiling, Failure
from farm_workers.processes import MeasuringProcess

_READ_EVERY_S = 0.01  # in some sandboxes, NVML takes longer than a round
_COUNT_EVERY_S = 0.1  # no process gets to use a card sooner
_CEILING_S = 60


@dataclass(frozen=True)
class Reading:
    sm_clock_mhz: int | None
    warnings: list[str]


class Card:
    def __init__(self, gpu: gpus.Gpu, own_processes: Callable[[], int]) -> None:
        self._gpu, self._own_processes = gpu, own_processes
        self._clock: gpus.Clock | None = None
        self._is_shared = False
        self._read_at = self._counted_at = float("-inf")
        self._ceilings: dict[str | None, Ceiling | None] = {}

    def read(self) -> Reading:
        now = time.monotonic()
        if now - self._read_at > _READ_EVERY_S:
            self._clock, self._read_at = gpus.read_clock(self._gpu), now
        if now - self._counted_at > (_READ_EVERY_S if self._is_shared else _COUNT_EVERY_S):
            # Counted, since in a container NVML gives the host's process ids.
            self._is_shared, self._counted_at = gpus.count_processes(self._gpu) > self._own_processes(), now
        warnings = [warning_texts.THROTTLED] if self._clock and self._clock.is_throttled else []
        warnings += [warning_texts.OTHER_PROCESS] if self._is_shared else []
        return Reading(self._clock.sm_mhz if self._clock else None, warnings)

    def ceiling(self, dtype: str | None, process: MeasuringProcess | None) -> Ceiling | None:
        """Measured at its first use, unless the card is shared then: too low a ceiling would flatter every row."""
        if dtype not in self._ceilings and process and process.is_alive and not self._is_shared:
            answer: Any = Ceiling | None
            try:
                self._ceilings[dtype] = process.ask("measure_ceiling", answer, _CEILING_S, dtype=dtype)
            except Failure as failure:
                if failure.status != "oom":  # as when this card cannot multiply the dtype
                    self._ceilings[dtype] = None
        return self._ceilings.get(dtype)
