"""The `graph` timer: a call is captured in a CUDA graph once, and its replays are timed."""

import functools
from collections.abc import Callable

import torch

from farm.loading import user_traceback
from farm_workers.measuring import internals, timeline
from farm_workers.measuring.call import Call
from farm_workers.measuring.protocol import NOT_CAPTURED, Failure, Round
from farm_workers.measuring.stage import Stage
from farm_workers.measuring.timers import HeldTimer, Timed


class GraphTimer:
    def __init__(self, stage: Stage, cache: str) -> None:
        self._stage, self._held = stage, HeldTimer(stage, cache)
        self.flushes = self._held.flushes
        self._replay: _Replay | None = None

    def take(self, call: Timed, count: int, seconds: float) -> Round:
        assert isinstance(call, Call)
        self._replay = self._replay or _Replay(call, self._stage)
        taken = self._held.take(self._replay, count, seconds)
        taken.timer = "graph" if taken.timer == "gpu" else taken.timer
        return taken


class _Replay:
    def __init__(self, call: Call, stage: Stage) -> None:
        self._call = call
        pool = torch.cuda.graph_pool_handle()
        internals.synchronize()
        with torch.cuda.stream(_capturing_stream()):
            _rehearse(call)
            call.rebind()
            call.arguments.restore_memory()
            with stage.recorder.recording() as records:
                stage.close()
                internals.synchronize()
                self._lead_in = _capture(call.lead_in, pool) if call.has_lead_in else None
                self._graph = _capture(call.run, pool)
                internals.synchronize()
        self._result = call.result
        call.drop_result()
        if escaped := timeline.ran_during_capture(records):
            raise Failure(
                "wrong", f"the CUDA graph leaves out {escaped}, which is not launched on torch's current stream"
            )
        # Where there are no records, what such a kernel wrote must still not pass the check.
        for address, size in internals.segments_of(pool):
            stage.poison(address, size)

    def rebind(self) -> None:
        self._call.rebind()

    def ready(self) -> None:
        self._call.arguments.restore_memory()
        if self._lead_in:
            self._lead_in.replay()

    def run(self) -> None:
        self._graph.replay()
        self._call.replayed(self._result)


@functools.cache
def _capturing_stream() -> torch.cuda.Stream:
    """Always the same, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream()


def _rehearse(call: Call) -> None:
    """Lets libraries set themselves up for this stream, and finds the usual obstacle while that costs no process."""
    call.rebind()
    call.arguments.restore_memory()
    try:
        with internals.refusing_to_synchronize():
            call.lead_in()
            call.run()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        raise Failure(NOT_CAPTURED, user_traceback(error)) from None


def _capture(work: Callable[[], None], pool: internals.GraphPool) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    try:
        graph.capture_begin(pool)
        work()
        graph.capture_end()
    except Exception as error:
        # torch's allocator and generators stay in a capture that failed.
        raise Failure(NOT_CAPTURED, user_traceback(error), fatal=True) from None
    return graph
