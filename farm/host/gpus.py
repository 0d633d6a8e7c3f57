"""This host's GPUs, through NVML, which makes no CUDA context."""

import functools
import os
import re
from contextlib import suppress
from dataclasses import dataclass

import pynvml

from farm.errors import BadInput

_POWER_OR_HEAT = 0x4 | 0x8 | 0x20 | 0x40 | 0x80  # of nvml.h's reasons: power cap, slowdown, heat twice, power brake
_BEST_CLOCK_SHARE = 0.98


@dataclass(frozen=True)
class Gpu:
    index: int  # NVML's number, as nvidia-smi shows it
    uuid: str
    name: str


@dataclass(frozen=True)
class Clock:
    sm_mhz: int
    is_throttled: bool
    is_halved: bool = False  # by throttling, as on a card that overheats


@dataclass(frozen=True)
class Reading:
    """What a card is doing. A figure that it does not give is None."""

    sm_mhz: int | None
    is_throttled: bool
    celsius: int | None
    utilisation: float | None


def visible_gpus() -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES allows, in its order."""
    present = _present_gpus()
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return present
    visible: list[Gpu] = []
    for entry in (part.strip() for part in setting.split(",")):
        if entry.startswith("MIG-"):
            raise BadInput(f"CUDA_VISIBLE_DEVICES names the MIG instance {entry}; farm's workers need whole GPUs")
        matches = [gpu for gpu in present if entry == str(gpu.index)] or _with_uuid(entry, present)
        if len(matches) != 1 or matches[0] in visible:
            break  # CUDA too ignores everything from the first bad entry on
        visible += matches
    return visible


def select_gpus(selection: str) -> list[Gpu]:
    """The GPUs that `0-7`, `0,2,5`, UUIDs or `all` name. Numbers count within the visible ones."""
    visible = visible_gpus()
    chosen: list[Gpu] = []
    for entry in (part.strip() for part in selection.split(",")):
        if entry.lower() == "all":
            if not visible:
                raise _missing("no GPU is visible", visible)
            chosen += visible
        elif numbers := re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", entry):
            first, last = int(numbers[1]), int(numbers[2] or numbers[1])
            if first > last:
                raise BadInput(f"--gpus: the range {entry} runs backwards; write {last}-{first}")
            if last >= len(visible):
                raise _missing(f"there is no GPU {max(first, len(visible))}", visible)
            chosen += visible[first : last + 1]
        elif entry.upper().startswith("GPU-"):
            matches = _with_uuid(entry, visible)
            if len(matches) != 1:
                raise _missing(f"{entry} names several GPUs" if matches else f"there is no GPU {entry}", visible)
            chosen += matches
        else:
            raise BadInput(f"--gpus: cannot read {entry!r}; write 0-7, 0,2,5, a UUID such as GPU-8f3c..., or all")
    return list(dict.fromkeys(chosen))


def driver_version() -> str | None:
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError:
        return None


def read_clock(gpu: Gpu) -> Clock | None:
    """NVML must have been started, as `driver_version` does."""
    try:
        handle = _handle(gpu.uuid)
        mhz = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
    except pynvml.NVMLError:
        return None
    with suppress(pynvml.NVMLError):
        # The power limit is often named while the clock is still at its best.
        if mhz < _BEST_CLOCK_SHARE * _best_clock_mhz(gpu.uuid):
            is_throttled = bool(pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle) & _POWER_OR_HEAT)
            return Clock(mhz, is_throttled, is_throttled and 2 * mhz < _best_clock_mhz(gpu.uuid))
    return Clock(mhz, False)


def read_card(gpu: Gpu) -> Reading:
    clock = celsius = busy = None
    with suppress(pynvml.NVMLError):
        _start_once()
        clock = read_clock(gpu)
        with suppress(pynvml.NVMLError):
            celsius = pynvml.nvmlDeviceGetTemperature(_handle(gpu.uuid), pynvml.NVML_TEMPERATURE_GPU)
        busy = pynvml.nvmlDeviceGetUtilizationRates(_handle(gpu.uuid)).gpu / 100
    return Reading(clock.sm_mhz if clock else None, bool(clock and clock.is_throttled), celsius, busy)


def count_processes(gpu: Gpu) -> int:
    """Those that compute on it. In a container, NVML may leave out those of other containers."""
    try:
        return len(pynvml.nvmlDeviceGetComputeRunningProcesses(_handle(gpu.uuid)))
    except pynvml.NVMLError:
        return 0


def utilisation(gpu: Gpu) -> float:
    """The share of the last second or less in which any process ran a kernel on it."""
    try:
        return pynvml.nvmlDeviceGetUtilizationRates(_handle(gpu.uuid)).gpu / 100
    except pynvml.NVMLError:
        return 0.0


@functools.cache
def _start_once() -> None:
    pynvml.nvmlInit()


@functools.cache
def _handle(uuid: str) -> object:
    return pynvml.nvmlDeviceGetHandleByUUID(uuid)


@functools.cache
def _best_clock_mhz(uuid: str) -> int:
    return pynvml.nvmlDeviceGetMaxClockInfo(_handle(uuid), pynvml.NVML_CLOCK_SM)


def _present_gpus() -> list[Gpu]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    gpus = []
    for index in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpus.append(Gpu(index, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)))
        except pynvml.NVMLError:
            continue  # denied to this user, or fallen off the bus
    return gpus


def _with_uuid(prefix: str, gpus: list[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if prefix and gpu.uuid.lower().startswith(prefix.lower())]


def _missing(problem: str, visible: list[Gpu]) -> BadInput:
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    scope = "on this host" if setting is None else f"within CUDA_VISIBLE_DEVICES={setting}"
    listed = "".join(f"\n  {number}: {gpu.name} ({gpu.uuid})" for number, gpu in enumerate(visible))
    return BadInput(f"--gpus: {problem} {scope}. " + (f"There are:{listed}" if visible else "For CPUs, use --cpus 1."))
