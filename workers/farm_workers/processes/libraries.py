"""Imports a script's libraries in a fork server, so that its next run need not.

Packages that start CUDA or a thread are left out, since a fork would lack those. So are packages of Triton kernels,
since farm's hooks must come before them.
"""

import ctypes
import importlib
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder

from farm.adapters.modules import LOADED_FIRST
from farm_workers.processes.dependencies import is_installed, stamp_of
from farm_workers.processes.lifetime import end_with_parent

_NOT_INITIALIZED = 3  # the driver's answer before cuInit
_WITHOUT_CUDA = "PYTORCH_NVML_BASED_CUDA_CHECK"  # or torch.cuda.is_available would start the driver


@dataclass(frozen=True)
class Libraries:
    """What a script had imported when it came to its plot, or to its first timed call."""

    asked: list[tuple[str, str]]  # by the user's own code: a module, and a name that it imports
    modules: list[str]  # that are installed, in the order in which their imports ended
    kernel_packages: list[str]


@dataclass
class Preloaded:
    """What this process's fork server has imported."""

    asked: list[tuple[str, str]] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # by module
    variables: dict[str, str | None] = field(default_factory=dict)  # of the environment, that their imports read
    started_ns: int = 0

    def are_outdated(self) -> bool:
        """Installing a package changes the folder that it goes into."""
        paths = [*self.files.values(), *filter(is_installed, sys.path)] if self.files else []
        return any((stamp_of(path) or self.started_ns) >= self.started_ns for path in paths)

    def would_differ_now(self) -> bool:
        """As when the script has set a variable that they read, or has put another copy of one first on the path."""
        found = {name: PathFinder.find_spec(name) for name in self.files if "." not in name}
        is_shadowed = any(spec and spec.origin not in (None, self.files[name]) for name, spec in found.items())
        return is_shadowed or any(os.environ.get(name) != value for name, value in self.variables.items())


PRELOADED = Preloaded()


def package_of(module: str) -> str:
    """torch's parts count apart."""
    parts = module.split(".")
    return ".".join(parts[: 2 if parts[0] in LOADED_FIRST else 1])


def installed_files(before: set[str]) -> dict[str, str]:
    """By module, of those that were not loaded `before`. A lazy module is not asked, since it would load."""
    specs = {name: getattr(module, "__dict__", {}).get("__spec__") for name, module in list(sys.modules.items())}
    real = {name: spec.origin for name, spec in specs.items() if name not in before and spec and spec.name == name}
    return {name: file for name, file in real.items() if file and is_installed(file)}


def preload(libraries: Libraries) -> None:
    """An import cannot be undone, so each try is in a fork. It returns in the one that succeeds."""
    left_out, parent = set(libraries.kernel_packages), os.getpid()
    while True:
        answer, inlet = os.pipe()
        if (pid := os.fork()) == 0:
            end_with_parent(parent, signal.SIGKILL)
            if (unfit := _import_all(libraries, left_out)) is None:
                os.close(answer)
                os.close(inlet)
                return
            os.write(inlet, unfit.encode())
            os._exit(0)
        os.close(inlet)
        os.waitpid(pid, 0)
        if not (unfit := os.read(answer, 1024).decode()):
            os._exit(0)
        os.close(answer)
        left_out.add(unfit)


def _import_all(libraries: Libraries, left_out: set[str]) -> str | None:
    """Returns the first package that must be left out too."""
    before, names, has_setting = set(sys.modules), set[str](), _WITHOUT_CUDA in os.environ
    threads, plain = threading.active_count(), type(os.environ)

    class Watched(os._Environ):
        def __getitem__(self, name: str) -> str:
            names.add(name)
            return super().__getitem__(name)

    PRELOADED.started_ns = time.time_ns()
    os.environ.setdefault(_WITHOUT_CUDA, "1")
    os.environ.__class__ = Watched
    for module in (one for one in libraries.modules if one not in sys.modules and package_of(one) not in left_out):
        try:
            importlib.import_module(module)
        except BaseException:
            return package_of(module)
        if threading.active_count() > threads or _has_started_cuda() or not left_out.isdisjoint(sys.modules):
            return package_of(module)
    os.environ.__class__ = plain
    if not has_setting:
        del os.environ[_WITHOUT_CUDA]
    generated = sys.modules.keys() - before  # by a library, in a folder that looks like the user's
    PRELOADED.asked = [one for one in libraries.asked if one[0] not in generated]
    PRELOADED.files, PRELOADED.variables = installed_files(before), {name: os.environ.get(name) for name in names}
    return None


def _has_started_cuda() -> bool:
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED
    return False
