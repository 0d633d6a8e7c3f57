"""Takes a group's steps in this process."""

import functools
import gc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch

import farm
from farm.api import Benchmark
from farm.errors import Unavailable
from farm.execution.card_monitor import CardMonitor
from farm.execution.executor import Answer
from farm.host.gpus import Gpu, driver_version
from farm.host.home import host_name
from farm.measuring.benchmark_group import BenchmarkGroup
from farm.measuring.compat import torch_internals
from farm.measuring.devices import VERSIONS, CpuDevice, CudaDevice, Device
from farm.measuring.failures import classify
from farm.measuring.flags import Flags


class InProcessExecutor:
    """Nothing here can be timed out or started anew. Where a worker would do that, this copies the inputs again."""

    def __init__(self, benchmark: Benchmark, device: Device) -> None:
        self._benchmark, self._device, self._flags = benchmark, device, Flags.capture()
        self._group: BenchmarkGroup | None = None

    @property
    def is_alive(self) -> bool:
        return self._group is not None

    def prepare(self) -> None:
        """The process is running."""

    def open(self, timeout: float) -> None:
        self._group = None
        self._flags.apply()

    def ask(self, step: str, answer: type[Answer], timeout: float, **arguments: Any) -> Answer:
        self._device.wait_for_scrubbing()
        culprit = arguments.get("provider") or self._benchmark.reference_name
        try:
            return self._take(step, **arguments)
        except Exception as error:
            failure = classify(error, self._device)
            if fault := self._device.fault():
                raise Unavailable(
                    f"{culprit} caused a CUDA fault ({fault}), after which this process cannot use the GPU. "
                    "Start it again. farm.run would keep the fault to one row."
                ) from error
        if failure.fatal:
            self._group = None
        if failure.status == "oom":
            gc.collect()  # the traceback held the provider's tensors
        raise failure

    def close(self) -> None:
        """A failure's traceback may keep this alive, but not its tensors."""
        self._group = None

    def end_others(self) -> bool:
        return False

    def check_health(self) -> None:
        """A fault has been raised already."""

    def _take(self, step: str, **arguments: Any) -> Any:
        if step == "load":
            self._group = BenchmarkGroup(self._benchmark, {}, arguments["seed"], self._device, in_callers_process=True)
            return self._group.describe()
        if step == "measure_ceiling":
            self._flags.apply()
            return self._device.measure_ceiling(**arguments)
        if step == "sample":
            arguments["compilations"] = torch_internals.frames_compiled
        name = [arguments.pop("provider")] if "provider" in arguments else []
        return getattr(self._group, step)(*name, **arguments)


@contextmanager
def opened_device(place: torch.device) -> Iterator[tuple[Device, CardMonitor | None]]:
    """A GPU must be the current one."""
    if place.type == "cpu":
        with closing(CpuDevice()) as cpu:
            yield cpu, None
        return
    device, card = _gpu(place.index)
    device.synchronize()  # the inputs may still be in the making, on any stream
    device.shift_allocations(0)
    try:
        yield device, card
    finally:
        device.step_aside()


def environment_of(place: torch.device) -> dict[str, Any]:
    card = _card(place.index) if place.type == "cuda" else None
    return {
        "host": host_name(),
        "farm_version": farm.__version__,
        "gpu_name": card and card.name,
        "gpu_uuid": card and card.uuid,
        "driver_version": card and _driver_version(),
        **vars(VERSIONS),
    }


_driver_version = functools.cache(driver_version)


def _card(index: int) -> Gpu:
    properties = torch.cuda.get_device_properties(index)
    return Gpu(index, f"GPU-{properties.uuid}", properties.name)


@functools.cache
def _gpu(index: int) -> tuple[CudaDevice, CardMonitor]:
    """Kept, with what they have learned of the card, such as its ceilings."""
    card = _card(index)
    _driver_version()  # which starts NVML
    return CudaDevice(card.uuid), CardMonitor(card, own_processes=lambda: 1)
