"""What differs between measuring on a GPU and on a CPU."""

import importlib.metadata
import itertools
import platform
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from farm.measuring.compat import torch_internals
from farm.measuring.cuda.memory import Memory
from farm.measuring.cuda.stream_control import StreamControl
from farm.measuring.protocol import Ceiling, Failure, Versions
from farm.measuring.timing import autotuning, ceilings
from farm.measuring.timing.graphs import GraphTimer
from farm.measuring.timing.timers import HeldTimer, Timer, WallTimer
from farm.measuring.triton_interpreter import Interpreter

_BY_MKL = "acos asin atan cos erf erfc erfinv exp log log10 log2 sin sqrt tan tanh trunc"
_TIMERS: dict[str, Callable[[StreamControl, str], Timer]] = {"gpu": HeldTimer, "graph": GraphTimer, "wall": WallTimer}


def _triton_version() -> str | None:
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        return None


VERSIONS = Versions(platform.python_version(), torch.__version__, _triton_version(), torch.version.cuda)


class Device:
    torch_device: torch.device

    def check_health(self) -> None:
        count = 2**16
        total = torch.arange(count, device=self.torch_device).sum().item()
        if total != count * (count - 1) // 2:
            raise Failure("error", f"the device added up {count} numbers wrongly")

    def seed(self, seed: int, with_python: bool = True) -> None:
        if with_python:
            random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(seed % 2**32)

    def synchronize(self) -> None:
        pass

    def fault(self) -> str | None:
        """The error that has made the device unusable for this process, if there is one."""
        return None

    def interpreted_launches(self) -> int:
        return 0

    def make_timer(self, timer: str, cache: str) -> Timer:
        return WallTimer(None)

    def time_candidate_ms(self, launch: Callable[[], object]) -> list[float]:
        started = time.perf_counter()
        launch()
        return [(time.perf_counter() - started) * 1e3]

    def profiling(self, label: str) -> AbstractContextManager[None]:
        """Marks a call, so that a profiler can leave out the reference, the check and autotuning."""
        return nullcontext()

    def step_aside(self) -> None:
        """farm holds no memory and traces nothing, until it next times something."""

    def measure_ceiling(self, dtype: str | None) -> Ceiling | None:
        """The rate of a matrix product in this dtype, or with none, of a copy."""
        return None

    def shift_allocations(self, placement: int) -> None:
        """From now on, tensors lie elsewhere than under any other number."""

    def start_counting_memory(self) -> None:
        pass

    def peak_memory(self) -> int | None:
        return None

    def free_bytes(self) -> int | None:
        """That no process holds."""
        return None

    def cached_bytes(self) -> int:
        """That this process holds and does not use."""
        return 0

    def release_memory(self, keep_some: bool = True) -> None:
        pass

    def release_huge_blocks(self) -> None:
        pass

    def wait_for_scrubbing(self) -> None:
        """Of the memory that this process has given back, on anyone's orders."""


class CpuDevice(Device):
    torch_device = torch.device("cpu")

    def __init__(self) -> None:
        self._interpreter = Interpreter()
        # If several threads share the first call of one of these, MKL may give one of them a coarser kernel.
        for name, dtype in itertools.product(_BY_MKL.split(), (torch.float32, torch.float64)):
            getattr(torch, name)(torch.ones(1, dtype=dtype))

    def interpreted_launches(self) -> int:
        return self._interpreter.launches

    def close(self) -> None:
        """Leaves Triton as it was."""
        self._interpreter.close()


class CudaDevice(Device):
    """The current one."""

    def __init__(self, uuid: str) -> None:
        torch.cuda.init()
        self.torch_device = torch.device("cuda", index := torch.cuda.current_device())
        properties = torch.cuda.get_device_properties(index)
        if str(properties.uuid) != uuid.removeprefix("GPU-"):
            raise Failure("error", f"CUDA opened GPU-{properties.uuid} in place of {uuid}")
        self._control = StreamControl(properties.L2_cache_size)
        self._l2_bytes, self._memory = properties.L2_cache_size, Memory(properties.total_memory)
        self._generator, self._default_stream = torch.cuda.default_generators[index], torch.cuda.default_stream()

    def seed(self, seed: int, with_python: bool = True) -> None:
        super().seed(seed, with_python)
        self._generator.manual_seed(seed)

    def synchronize(self) -> None:
        torch_internals.synchronize()

    @contextmanager
    def profiling(self, label: str) -> Iterator[None]:
        with torch.cuda.profiler.profile(), torch.cuda.nvtx.range("{}", label):
            yield
        torch.cuda.set_stream(self._default_stream)  # in case a provider left another one current

    def fault(self) -> str | None:
        try:
            self.synchronize()
        except RuntimeError as error:
            return str(error).partition("\n")[0].removeprefix("CUDA error: ")
        return None

    def make_timer(self, timer: str, cache: str) -> Timer:
        return _TIMERS[timer](self._control, cache)

    def time_candidate_ms(self, launch: Callable[[], object]) -> list[float]:
        return autotuning.time_candidate_ms(self._control, launch)

    def step_aside(self) -> None:
        self._control.step_aside()

    def measure_ceiling(self, dtype: str | None) -> Ceiling | None:
        timer = HeldTimer(self._control, "cold")
        rate = ceilings.product_tflops(timer, getattr(torch, dtype)) if dtype else ceilings.copy_gbps(timer)
        return Ceiling(rate, self._l2_bytes)

    def shift_allocations(self, placement: int) -> None:
        if placement:
            self._control.step_aside()
        self._memory.shift(placement)
        self._control.get_ready()

    def start_counting_memory(self) -> None:
        self._memory.start_counting()

    def peak_memory(self) -> int | None:
        return self._memory.peak()

    def free_bytes(self) -> int | None:
        return torch.cuda.mem_get_info()[0]

    def cached_bytes(self) -> int:
        return torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def release_memory(self, keep_some: bool = True) -> None:
        if keep_some:
            self._memory.keep_for_next_group()
        else:
            self._memory.release_all()

    def release_huge_blocks(self) -> None:
        self._memory.release_huge_blocks()

    def wait_for_scrubbing(self) -> None:
        self._memory.wait_for_scrubbing()


def open_device(uuid: str | None) -> Device:
    return CpuDevice() if uuid is None else CudaDevice(uuid)


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )
