"""Times a candidate of `triton.autotune` in a few milliseconds, where Triton's default takes 125."""

import time
from collections.abc import Callable

import torch

from farm.measuring.compat import torch_internals
from farm.measuring.cuda.stream_control import StreamControl

_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 20
_BUDGET_MS = 5
_ROUGH_ENOUGH_MS = 50  # beside this, the cache and the launch make no difference
_OWN_LAUNCHES_S = 3e-5  # for the flush and two events


def time_candidate_ms(control: StreamControl, launch: Callable[[], object]) -> list[float]:
    """Events, not records: this may run inside a round of samples, and their offset is the same for every candidate."""
    control.recorder.stop()
    torch_internals.synchronize()
    launch()  # compiles it
    torch_internals.synchronize()
    started = time.perf_counter()
    launch()
    host_s = time.perf_counter() - started + _OWN_LAUNCHES_S
    torch_internals.synchronize()
    rough_ms = (time.perf_counter() - started) * 1e3
    if rough_ms > _ROUGH_ENOUGH_MS:
        return [rough_ms]
    return _held_samples(control, launch, min(max(int(_BUDGET_MS / rough_ms), _FEWEST_SAMPLES), _MOST_SAMPLES), host_s)


def _held_samples(control: StreamControl, launch: Callable[[], object], count: int, host_s: float) -> list[float]:
    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)]
    stream = torch.cuda.current_stream()
    control.settle("cold")
    control.hold(2 * count * host_s, "cold")
    for start, end in events:
        control.open("cold")
        start.record(stream)
        launch()
        end.record(stream)
    control.release()
    torch_internals.synchronize()
    return [start.elapsed_time(end) for start, end in events]
