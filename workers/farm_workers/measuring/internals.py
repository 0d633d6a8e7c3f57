"""Every private name of torch and Triton that measuring relies on."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class DeviceRecord:
    """A kernel, copy or memset, as the profiler saw it."""

    name: str
    start_ns: int
    end_ns: int
    event: Any

    def resources(self) -> tuple[int | None, int | None]:
        """Registers for each thread and shared memory, where torch reports them."""
        try:
            metadata = json.loads("{" + self.event.metadata_json() + "}")
        except (AttributeError, ValueError):
            return None, None
        return metadata.get("registers per thread"), metadata.get("shared memory")


@contextmanager
def device_records() -> Iterator[list[DeviceRecord]]:
    """Yields a list that holds, after the block, what ran on the GPU in the order it was launched."""
    records: list[DeviceRecord] = []
    # torch.profiler.profile gives the same records, but takes seconds at its first use.
    with torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True) as profile:
        yield records
    assert profile.kineto_results is not None
    on_device = torch.autograd.DeviceType.CUDA
    events = [one for one in profile.kineto_results.events() if one.device_type() == on_device]
    for event in sorted(events, key=lambda event: (event.correlation_id(), event.start_ns())):
        if not event.is_user_annotation():
            records.append(DeviceRecord(event.name(), event.start_ns(), event.end_ns(), event))


def spin(cycles: int) -> None:
    torch.cuda._sleep(cycles)


def free_blocks() -> list[tuple[int, int]]:
    """Requests, as size and stream, that together take all that the caching allocator could hand out."""
    requests = []
    for segment in torch.cuda.memory_snapshot():
        if tuple(segment.get("segment_pool_id", (0, 0))) != (0, 0):
            continue  # a CUDA graph's own
        for size in (block["size"] for block in segment["blocks"] if block["state"] == "inactive"):
            # Only a request of 1 MiB or less is served from a small segment.
            piece = 2**20 if segment["segment_type"] == "small" else size
            requests += [(min(piece, size - start), segment["stream"]) for start in range(0, size, piece)]
    return requests


def dense_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The ordinary tensors that hold a tensor's data."""
    tensor = tensor.detach()
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    if flatten := getattr(tensor, "__tensor_flatten__", None):
        return [part for name in flatten()[0] for part in dense_parts(getattr(tensor, name))]
    return [] if tensor.is_meta else [tensor]


def reset_compiler() -> None:
    """Else torch.compile goes dynamic at the second shape, and falls back to eager after eight."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def watch_interpreter(before_launch: Callable[[list[torch.Tensor], int], None]) -> None:
    """Calls `before_launch(tensors, programs)` for each kernel that Triton's interpreter is about to run."""
    from triton.runtime import autotuner, interpreter

    launch = interpreter.GridExecutor.__call__

    def watched(executor: Any, *args: Any, **kwargs: Any) -> None:
        grid = executor.grid
        try:
            grid = grid(dict(zip(executor.arg_names, args, strict=False)) | kwargs) if callable(grid) else grid
        except KeyError:  # it reads an argument that was left at its default
            grid = ()
        arguments = (getattr(value, "base", value) for value in (*args, *kwargs.values()))
        before_launch([value for value in arguments if isinstance(value, torch.Tensor)], math.prod(grid))
        launch(executor, *args, **kwargs)

    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_for_new_numpy(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)  # in Triton 3.6, its __index__ fails from numpy 2.4 on
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    interpreter.GridExecutor.__call__ = watched
    interpreter._patch_lang_tensor = patch_tensor_for_new_numpy
    # Timing candidates needs a driver. With every time equal, the first candidate is checked.
    autotuner.Autotuner._bench = lambda *_, **__: [0.0, 0.0, 0.0]
    autotuner.Autotuner.check_disk_cache = lambda _self, _key, _configs, bench: bench()
