"""Times a candidate of `triton.autotune` in a few milliseconds, where Triton's default takes 125."""

import time
from collections.abc import Callable

import torch

from farm_workers.measuring import internals
from farm_workers.measuring.stage import Stage

_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 20
_BUDGET_MS = 5
_ROUGH_ENOUGH_MS = 50  # beside this, the cache and the launch make no difference
_OWN_LAUNCHES_S = 3e-5  # for the flush and two events


def time_candidate_ms(stage: Stage, launch: Callable[[], object]) -> list[float]:
    """Events, not records: this may run inside a round of samples, and their offset is the same for every candidate."""
    stage.recorder.stop()
    internals.synchronize()
    launch()  # compiles it
    internals.synchronize()
    started = time.perf_counter()
    launch()
    host_s = time.perf_counter() - started + _OWN_LAUNCHES_S
    internals.synchronize()
    rough_ms = (time.perf_counter() - started) * 1e3
    if rough_ms > _ROUGH_ENOUGH_MS:
        return [rough_ms]
    return _held_samples(stage, launch, min(max(int(_BUDGET_MS / rough_ms), _FEWEST_SAMPLES), _MOST_SAMPLES), host_s)


def _held_samples(stage: Stage, launch: Callable[[], object], count: int, host_s: float) -> list[float]:
    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)]
    stream = torch.cuda.current_stream()
    stage.settle("cold")
    stage.hold(1.3 * count * host_s)
    for start, end in events:
        stage.open("cold")
        start.record(stream)
        launch()
        end.record(stream)
    internals.synchronize()
    return [start.elapsed_time(end) for start, end in events]
