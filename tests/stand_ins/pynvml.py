"""NVML for a host with six H100s and two A100s. BROKEN_GPUS marks them `throttled`, `hot`, `shared` or `busy`."""

import os
from pathlib import Path
from types import SimpleNamespace

NVML_CLOCK_SM = 1
NVML_TEMPERATURE_GPU = 0
_HOST = os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]  # a card can have only one worker, and tests run side by side
UUIDS = [f"GPU-{index}a2b3c4d-{_HOST:0>4}-1111-2222-33334444555{index}" for index in range(8)]
NAMES = ["NVIDIA H100 80GB HBM3"] * 6 + ["NVIDIA A100-SXM4-80GB"] * 2


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlSystemGetDriverVersion():
    return "999.1"


def nvmlDeviceGetCount():
    return len(UUIDS)


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetHandleByUUID(uuid):
    return UUIDS.index(uuid)


def nvmlDeviceGetUUID(handle):
    return UUIDS[handle]


def nvmlDeviceGetName(handle):
    return NAMES[handle]


def nvmlDeviceGetClockInfo(handle, kind):
    return 345 if _is_marked("hot") else 1000 + handle


def nvmlDeviceGetTemperature(handle, sensor):
    return 40 + handle


def nvmlDeviceGetMaxClockInfo(handle, kind):
    return 1980


def nvmlDeviceGetCurrentClocksEventReasons(handle):
    return 0x4 if _is_marked("throttled") else 0x1  # the power cap, or idleness


def nvmlDeviceGetComputeRunningProcesses(handle):
    return [None] * (9 if _is_marked("shared") else 1)


def nvmlDeviceGetUtilizationRates(handle):
    return SimpleNamespace(gpu=97 if _is_marked("busy") else 2)


def _is_marked(name):
    return Path(os.environ.get("BROKEN_GPUS", "/nonexistent"), name).exists()
