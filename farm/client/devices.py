"""Which devices get workers."""

from collections.abc import Callable, Iterable

from farm.errors import BadInput
from farm.host.gpus import Gpu, select_gpus, visible_gpus

Gpus = str | int | Iterable[str | int] | None  # as --gpus takes them, or a number, or a list

_MOST_CPUS = 4096


def spell_gpus(gpus: Gpus) -> str | None:
    if gpus is None or isinstance(gpus, str):
        return gpus
    return ",".join(map(str, gpus)) if isinstance(gpus, Iterable) else str(gpus)


def choose_devices(gpus: Gpus, cpus: int | None, notify: Callable[[str], None]) -> tuple[list[Gpu], int]:
    if cpus is not None and not (type(cpus) is int and 0 <= cpus <= _MOST_CPUS):
        raise BadInput(f"cpus must be a whole number from 0 to {_MOST_CPUS:,}, not {cpus!r}")
    if (selection := spell_gpus(gpus)) is not None:
        return select_gpus(selection), cpus or 0
    if cpus:
        return [], cpus
    if visible := visible_gpus():
        return visible, 0
    if cpus == 0:
        raise BadInput("--cpus 0 with no visible GPU leaves no worker to start")
    notify("No GPU is visible, so this starts a CPU worker. It checks Triton kernels but cannot time them.")
    return [], 1
