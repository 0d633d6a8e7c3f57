"""The `graph` timer: a call is captured in a CUDA graph once, and its replays are timed."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, cast

import torch

from farm.measuring.compat import torch_internals
from farm.measuring.cuda.stream_control import StreamControl
from farm.measuring.protocol import NOT_CAPTURED, Failure, Round
from farm.measuring.timing import timeline
from farm.measuring.timing.timers import HeldTimer, Timed
from farm.measuring.tracebacks import user_traceback


class Capturable(Timed, Protocol):
    """`ready` is `restore_memory` and then `lead_in`, and only the second is captured."""

    has_lead_in: bool

    @property
    def result(self) -> tuple[Any, ...]: ...
    def restore_memory(self) -> None: ...
    def lead_in(self) -> None: ...
    def replayed(self, result: tuple[Any, ...]) -> None: ...
    def drop_result(self) -> None: ...


class GraphTimer:
    def __init__(self, control: StreamControl, cache: str) -> None:
        self._control, self._held = control, HeldTimer(control, cache)
        self.flushes = self._held.flushes
        self._replay: _Replay | None = None

    def take(self, call: Timed, count: int, seconds: float) -> Round:
        self._replay = self._replay or _Replay(cast(Capturable, call), self._control)
        taken = self._held.take(self._replay, count, seconds)
        taken.timer = "graph" if taken.timer == "gpu" else taken.timer
        return taken


class _Replay:
    def __init__(self, call: Capturable, control: StreamControl) -> None:
        self._call = call
        pool = torch.cuda.graph_pool_handle()
        torch_internals.synchronize()
        with torch.cuda.stream(_capturing_stream()):
            _rehearse(call)
            call.rebind()
            call.restore_memory()
            with control.recorder.recording() as records:
                control.close()
                torch_internals.synchronize()
                self._lead_in = _capture(call.lead_in, pool) if call.has_lead_in else None
                self._graph = _capture(call.run, pool)
                torch_internals.synchronize()
        self._result = call.result
        call.drop_result()
        if escaped := timeline.ran_during_capture(records):
            raise Failure(
                "wrong", f"the CUDA graph leaves out {escaped}, which is not launched on torch's current stream"
            )
        # Where there are no records, what such a kernel wrote must still not pass the check.
        for address, size in torch_internals.segments_of(pool):
            control.poison(address, size)

    def rebind(self) -> None:
        self._call.rebind()

    def ready(self) -> None:
        self._call.restore_memory()
        if self._lead_in:
            self._lead_in.replay()

    def run(self) -> None:
        self._graph.replay()
        self._call.replayed(self._result)


@functools.cache
def _capturing_stream() -> torch.cuda.Stream:
    """Always the same, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream()


def _rehearse(call: Capturable) -> None:
    """Lets libraries set themselves up for this stream, and finds the usual obstacle while that costs no process."""
    call.rebind()
    call.restore_memory()
    try:
        with torch_internals.refusing_to_synchronize():
            call.lead_in()
            call.run()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        raise Failure(NOT_CAPTURED, user_traceback(error)) from None


def _capture(work: Callable[[], None], pool: torch_internals.GraphPool) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    try:
        graph.capture_begin(pool)
        work()
        graph.capture_end()
    except Exception as error:
        # torch's allocator and generators stay in a capture that failed.
        raise Failure(NOT_CAPTURED, user_traceback(error), fatal=True) from None
    return graph
