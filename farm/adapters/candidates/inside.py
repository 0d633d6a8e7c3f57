"""What every process that runs a candidate does: it is forked, confined, and then imports the candidate.

From then on nothing in it can be trusted. The measuring process checks whatever it is told.
"""

import faulthandler
import importlib
import json
import os
import re
import resource
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from farm.adapters.candidates import confinement
from farm.adapters.candidates.manifest import problem_from
from farm.adapters.extensions import guard_builds
from farm.adapters.modules import Location, import_file, import_module
from farm.measuring.devices import Device
from farm.measuring.failures import classify

_LARGEST_FILE = 2**32
_BUILDERS = ("cpp_extension", "triton/compiler", "triton/backends", "torch/_inductor")
_CACHES = ("HOME", "XDG_CACHE_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")

Serve = Callable[[socket.socket, list[confinement.Rule], int | None], None]  # the last is the shared memory


class Confined:
    """Making one confines this process. Its arguments are those of `sandbox.entry`."""

    def __init__(
        self,
        readable: list[confinement.Rule],
        has_gpu: bool,
        location: dict[str, Any],
        problem: dict[str, Any],
        scratch: str,
        cache: str,
        is_confined: bool,
    ) -> None:
        self.problem, self._cache = problem_from(problem), cache
        self.candidate = next(iter(self.problem.candidates.values()), None)
        self._files = self.candidate.files(location["folder"]) if self.candidate else {}
        if self.problem.kind == "benchmark":  # its inputs may be of its own classes
            import_module(Location(**location))
        os.environ.pop("TORCH_EXTENSIONS_DIR", None)
        os.environ |= {name: f"{cache}/{name.lower()}" for name in _CACHES}
        os.environ |= {"TMPDIR": scratch, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        tempfile.tempdir, sys.dont_write_bytecode = scratch, True
        os.chdir(scratch)
        resource.setrlimit(resource.RLIMIT_FSIZE, (_LARGEST_FILE, _LARGEST_FILE))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if is_confined:
            confinement.confine([Path(scratch), Path(cache)], readable, has_gpu)

    def import_candidate(self) -> ModuleType:
        """Its files always lie in the same place, so that nothing is built twice."""
        candidate, folder = self.candidate, Path(self._cache, "source")
        assert candidate
        guard_builds(self._cache, is_quiet=True)
        for name, content in self._files.items():
            if not (path := folder / name).is_file() or path.read_bytes() != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                (draft := path.with_name(f".{os.getpid()}")).write_bytes(content)
                draft.replace(path)
        if candidate.entry.endswith(".py"):
            sys.path.insert(0, str(folder))
            return import_file("candidate", folder / candidate.entry)
        sources = [str(folder / name) for name in self._files if name.suffix in (".cu", ".cpp", ".cc", ".c")]
        build = importlib.import_module("torch.utils.cpp_extension").load
        return build("candidate", sources, extra_include_paths=[str(folder)], **candidate.build_flags)


def send(channel: socket.socket, answer: dict[str, Any]) -> None:
    channel.sendall(json.dumps(answer, default=vars).encode() + b"\n")


def failed(error: BaseException, device: Device | None) -> dict[str, Any]:
    """The answer for a step that raised. That of a build begins with the compiler's first error."""
    failure, frames = classify(error, device), traceback.extract_tb(error.__traceback__)
    is_build = any(builder in frame.filename for frame in frames for builder in _BUILDERS)
    if is_build and (complaint := re.search(r"^.*\berror\b[: ].*$", str(error).partition("\n")[2], re.MULTILINE)):
        failure.detail = f"{re.sub('^[^ :]*/', '', complaint[0])[:300]}\n{failure.detail}"
    return {"status": failure.status, "detail": failure.detail, "is_build": is_build}


def fork_on_request(serve: Serve) -> NoReturn:
    """The other end of a `SandboxServer`."""
    control = socket.socket(fileno=int(sys.argv.pop()))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that forks are reaped
    readable = confinement.readable_paths(hidden=Path(os.environ.pop("FARM_HOME")))
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        if (pid := os.fork()) == 0:
            control.close()
            _become_sandbox(serve, readable, *descriptors)
        with suppress(OSError):
            os.setpgid(pid, pid)  # here too, so that it has its group before anyone signals that
        for descriptor in descriptors:
            os.close(descriptor)
        control.send(b"%d" % pid)
    os._exit(0)


def _become_sandbox(
    serve: Serve, readable: list[confinement.Rule], channel: int, log: int, shared: int | None = None
) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.enable(all_threads=False)
        faulthandler.register(signal.SIGUSR2, all_threads=False)
        serve(socket.socket(fileno=channel), readable, shared)
    finally:
        os._exit(1)
