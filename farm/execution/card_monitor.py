"""What a worker knows of its card apart from the samples: its clock, its other users and its ceilings."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from farm.execution.executor import Executor
from farm.host import gpus
from farm.measuring.protocol import Ceiling, Failure

_READ_EVERY_S = 0.01  # in some sandboxes, NVML takes longer than a round
_COUNT_EVERY_S = 0.1  # no process gets to use a card sooner
_CEILING_S = 60
_UTILISATION_WINDOW_S = 1.2  # NVML's is from a sixth of a second to one, by model
_BUSY = 0.2
_LOOK_AGAIN_S = 10  # at a card that was busy, which takes a pause


@dataclass(frozen=True)
class CardState:
    clock: gpus.Clock | None
    is_shared: bool


class CardMonitor:
    def __init__(self, gpu: gpus.Gpu, own_processes: Callable[[], int]) -> None:
        self._gpu, self._own_processes = gpu, own_processes
        self._clock: gpus.Clock | None = None
        self._has_other_processes = self._is_busy = False
        self._read_at = self._counted_at = self._looked_at = self._used_at = float("-inf")
        self._ceilings: dict[str | None, Ceiling | None] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around a group. Before it, a card that is busy while this worker is idle has another user."""
        if self._is_busy and time.monotonic() - self._looked_at > _LOOK_AGAIN_S:
            time.sleep(max(0.0, self._used_at + _UTILISATION_WINDOW_S - time.monotonic()))
        if time.monotonic() - self._used_at >= _UTILISATION_WINDOW_S:
            self._is_busy, self._looked_at = gpus.utilisation(self._gpu) > _BUSY, time.monotonic()
        try:
            yield
        finally:
            self._used_at = time.monotonic()

    def read(self, sandboxes: int = 0) -> CardState:
        now = time.monotonic()
        if now - self._read_at > _READ_EVERY_S:
            self._clock, self._read_at = gpus.read_clock(self._gpu), now
        if now - self._counted_at > (_READ_EVERY_S if self._has_other_processes else _COUNT_EVERY_S):
            # Counted, since in a container NVML's process ids need not be ours.
            own = self._own_processes() + sandboxes
            self._has_other_processes, self._counted_at = gpus.count_processes(self._gpu) > own, now
        return CardState(self._clock, self._is_shared)

    @property
    def _is_shared(self) -> bool:
        return self._has_other_processes or self._is_busy

    def ceiling(self, dtype: str | None, executor: Executor) -> Ceiling | None:
        """Measured at its first use, unless the card is shared then: too low a ceiling would flatter every row."""
        if dtype not in self._ceilings and executor.is_alive and not self._is_shared:
            answer: Any = Ceiling | None
            try:
                self._ceilings[dtype] = executor.ask("measure_ceiling", answer, _CEILING_S, dtype=dtype)
            except Failure as failure:
                if failure.status != "oom":  # as when this card cannot multiply the dtype
                    self._ceilings[dtype] = None
        return self._ceilings.get(dtype)
