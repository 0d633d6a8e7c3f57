"""Imports a script's libraries in a fork server, so that its next run need not."""

import ctypes
import importlib
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder

from farm.adapters.modules import LOADED_FIRST
from farm.library_paths import is_installed
from farm_workers.processes.dependencies import stamp_of
from farm_workers.processes.lifetime import end_with_parent

# They are slow to import, and that does not depend on the working directory, the arguments or the user's files.
KEPT = frozenset({"torch", "numpy", "scipy", "pandas", "sklearn", "sympy", "networkx", "transformers"})

_NOT_INITIALIZED = 3  # the driver's answer before cuInit
_WITHOUT_CUDA = "PYTORCH_NVML_BASED_CUDA_CHECK"  # or torch.cuda.is_available would start the driver
_SET_IN_EACH_PROCESS = "TORCH_EXTENSIONS_DIR"  # by farm; a library that copies the environment seems to read it


@dataclass(frozen=True)
class Libraries:
    statements: str  # a script's leading imports
    modules: list[str]  # of `KEPT` that those loaded, in the order in which their imports ended


@dataclass
class Preloaded:
    """What this process's fork server has imported."""

    statements: str = ""
    files: dict[str, str] = field(default_factory=dict)  # by module
    variables: dict[str, str | None] = field(default_factory=dict)  # of the environment, that their imports read
    on_path: dict[str, str | None] = field(default_factory=dict)  # the file of each package that is found there
    started_ns: int = 0

    def are_outdated(self) -> bool:
        """Installing a package changes the folder that it goes into."""
        paths = [*self.files.values(), *filter(is_installed, sys.path)] if self.files else []
        return any((stamp_of(path) or self.started_ns) >= self.started_ns for path in paths)

    def differences(self) -> Iterator[str]:
        """What would make them load otherwise now."""
        yield from (f"{name} is set before them" for name, was in self.variables.items() if os.environ.get(name) != was)
        yield from (
            f"another {name} is first on the path" for name, was in self.on_path.items() if _on_path(name) != was
        )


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


def preload(libraries: Libraries, control: socket.socket) -> None:
    """An import cannot be undone, so each try is in a fork. It returns in the one that succeeds."""
    left_out, parent = set[str](), os.getpid()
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
        if answer not in select.select([answer, control.fileno()], [], [])[0]:
            os._exit(0)  # nothing is sent before the server is ready, so the worker has gone
        os.waitpid(pid, 0)
        if not (unfit := os.read(answer, 1024).decode()):
            os._exit(0)
        os.close(answer)
        left_out.add(unfit)


def _import_all(libraries: Libraries, left_out: set[str]) -> str | None:
    """Returns the first package that must be left out too, as when a fork would lack its thread or its CUDA."""
    before, names, has_setting = set(sys.modules), set[str](), _WITHOUT_CUDA in os.environ
    threads, plain = threading.active_count(), type(os.environ)

    class Watched(os._Environ):
        def __getitem__(self, name: str) -> str:
            names.add(name)
            return super().__getitem__(name)

    PRELOADED.statements, PRELOADED.started_ns = libraries.statements, time.time_ns()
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
    names.discard(_SET_IN_EACH_PROCESS)
    if not has_setting:
        del os.environ[_WITHOUT_CUDA]
    PRELOADED.files, PRELOADED.variables = installed_files(before), {name: os.environ.get(name) for name in names}
    PRELOADED.on_path = {name: _on_path(name) for name in PRELOADED.files if "." not in name}
    return None


def _on_path(package: str) -> str | None:
    return spec.origin if (spec := PathFinder.find_spec(package)) else None


def _has_started_cuda() -> bool:
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED
    return False
