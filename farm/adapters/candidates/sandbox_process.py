"""The inside of a sandbox, and the fork server that makes one for each candidate.

Once the candidate is imported, nothing here can be trusted. The measuring process checks whatever it is told.
"""

import base64
import faulthandler
import gc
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
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch

from farm.adapters.candidates import confinement, kernelbench, shared_memory, sol_execbench, transfer
from farm.adapters.candidates.manifest import FOLDER, Candidate, problem_from
from farm.adapters.extensions import guard_builds
from farm.adapters.modules import Location, import_file, import_module, module_from_text
from farm.measuring.compat import triton_hooks
from farm.measuring.devices import CpuDevice, Device, open_device
from farm.measuring.failures import classify
from farm.measuring.protocol import Failure, Round
from farm.measuring.timing.timers import Timer

_LARGEST_FILE = 2**32
_BUILDERS = ("cpp_extension", "triton/compiler", "triton/backends", "torch/_inductor")
_CLOCKS = ("time", "farm.measuring.timing.", "farm.measuring.cuda.", "farm.measuring.compat.torch_internals")
_CACHES = ("HOME", "XDG_CACHE_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")


@dataclass
class _Timed:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    inputs: torch.Tensor
    saved: torch.Tensor | None  # if it changes them

    def rebind(self) -> None:
        """The arguments stay the same."""

    def ready(self) -> None:
        if self.saved is not None:
            self.inputs.copy_(self.saved)

    def run(self) -> None:
        self.function(*self.args)


class Steps:
    """Each public method is a step. With no candidate, it only moves outputs, which shows what that costs."""

    def __init__(self, readable: list[confinement.Rule], descriptor: int | None) -> None:
        self.device: Device | None = None
        self._readable, self._descriptor = readable, descriptor
        self._timer: Timer | None = None
        self._clocks = _clock_functions()

    def open(
        self, location: dict[str, Any], problem: dict[str, Any], scratch: str, cache: str, is_confined: bool
    ) -> None:
        self._problem = problem_from(problem)
        self._candidate = next(iter(self._problem.candidates.values()), None)
        files = _files_of(self._candidate, location["folder"])
        if self._problem.kind == "benchmark":  # its inputs may be of its own classes
            import_module(Location(**location))
        os.environ.pop("TORCH_EXTENSIONS_DIR", None)
        os.environ |= {name: f"{cache}/{name.lower()}" for name in _CACHES}
        os.environ |= {"TMPDIR": scratch, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        tempfile.tempdir, sys.dont_write_bytecode = scratch, True
        os.chdir(scratch)
        resource.setrlimit(resource.RLIMIT_FSIZE, (_LARGEST_FILE, _LARGEST_FILE))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if is_confined:
            confinement.confine([Path(scratch), Path(cache)], self._readable)
        self.device = open_device(os.environ["CUDA_VISIBLE_DEVICES"] or None)
        guard_builds(cache)
        if self._candidate:
            self._module = _imported(self._candidate, files, Path(cache, "source"))

    def construct(self, params: dict[str, Any], seed: int, handle: str, size: int, inputs_size: int) -> None:
        assert self.device
        shared = shared_memory.attach(size, handle, self._descriptor)
        self._shared, self._inputs, self._outputs = shared, shared[:inputs_size], shared[inputs_size:]
        self._function = self._function_for(params, seed, self.device)

    def bind(self, pickled: str) -> None:
        self._args = transfer.unpack_inputs(base64.b64decode(pickled), self._shared)

    def call(self, seed: int, has_grad: bool) -> dict[str, Any]:
        assert self.device
        launches = self.device.interpreted_launches()
        torch.set_grad_enabled(has_grad)
        self.device.seed(seed)
        output = self._function(*self._args)
        self.device.synchronize()
        described = transfer.write_output(output, self._outputs)
        self.device.synchronize()
        return {"output": described, "was_interpreted": self.device.interpreted_launches() > launches}

    def sample(self, timer: str, cache: str, count: int, seconds: float, restores: bool) -> Round:
        assert self.device
        self._timer = self._timer or self.device.make_timer(timer, cache)
        timed = _Timed(self._function, self._args, self._inputs, self._inputs.clone() if restores else None)
        self.device.start_counting_memory()
        taken = self._timer.take(timed, count, seconds)
        taken.peak_memory_bytes = self.device.peak_memory()
        if replaced := [name for name, one in _clock_functions().items() if self._clocks.get(name, one) is not one]:
            raise Failure("wrong", f"it replaces {replaced[0]}, which times it")
        return taken

    def _function_for(self, params: dict[str, Any], seed: int, device: Device) -> Callable[..., Any]:
        problem, candidate = self._problem, self._candidate
        if candidate is None:
            output = torch.zeros(params["output_bytes"], dtype=torch.uint8, device=device.torch_device)
            return lambda *_: output
        if problem.kind == "kernelbench":
            reference = module_from_text("farm_problem", problem.code)
            return kernelbench.function_of(self._module, reference, getattr(torch, params["dtype"]), seed, device)
        if (function := getattr(self._module, candidate.function or "run", None)) is None:
            raise Failure("error", f"it defines no function {candidate.function or 'run'}")
        if candidate.takes_outputs:
            return sol_execbench.returning_outputs(
                function, problem.definition, params["workload"], device.torch_device
            )
        return function


def _files_of(candidate: Candidate | None, bundle_folder: str) -> dict[Path, bytes]:
    folder = Path(bundle_folder, FOLDER, candidate.digest) if candidate else None
    return {one.relative_to(folder): one.read_bytes() for one in folder.rglob("*") if one.is_file()} if folder else {}


def _imported(candidate: Candidate, files: dict[Path, bytes], folder: Path) -> ModuleType:
    """Its files always lie in the same place, so that nothing is built twice."""
    for name, content in files.items():
        if not (path := folder / name).is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_name(f".{os.getpid()}")).write_bytes(content)
            draft.replace(path)
    if candidate.entry.endswith(".py"):
        sys.path.insert(0, str(folder))
        return import_file("candidate", folder / candidate.entry)
    sources = [str(folder / name) for name in files if name.suffix in (".cu", ".cpp", ".cc", ".c")]
    build = importlib.import_module("torch.utils.cpp_extension").load
    return build("candidate", sources, extra_include_paths=[str(folder)], **candidate.build_flags)


def _clock_functions() -> dict[str, Any]:
    modules = [one for name, one in sys.modules.items() if name == _CLOCKS[0] or name.startswith(_CLOCKS[1:])]
    classes = [one for module in modules for one in vars(module).values() if isinstance(one, type)]
    owners: list[Any] = [*modules, *classes, torch.cuda, torch.cuda.Event]
    return {f"{owner.__name__}.{name}": one for owner in owners for name, one in vars(owner).items() if callable(one)}


def _serve(channel: socket.socket, steps: Steps) -> None:
    for line in channel.makefile("rb"):
        request = json.loads(line)
        try:
            answer = {"value": getattr(steps, request.pop("step"))(**request)}
        except BaseException as error:
            failure, frames = classify(error, steps.device), traceback.extract_tb(error.__traceback__)
            is_build = any(builder in frame.filename for frame in frames for builder in _BUILDERS)
            if is_build and (
                complaint := re.search(r"^.*\berror\b[: ].*$", str(error).partition("\n")[2], re.MULTILINE)
            ):
                failure.detail = f"{re.sub('^[^ :]*/', '', complaint[0])[:300]}\n{failure.detail}"
            answer = {"status": failure.status, "detail": failure.detail, "is_build": is_build}
        channel.sendall(json.dumps(answer, default=vars).encode() + b"\n")


def _become_sandbox(
    readable: list[confinement.Rule], channel: int, log: int, descriptor: int | None = None
) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.enable(all_threads=False)
        _serve(socket.socket(fileno=channel), Steps(readable, descriptor))
    finally:
        os._exit(1)


def main() -> None:
    control = socket.socket(fileno=int(sys.argv.pop()))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that forks are reaped
    readable = confinement.readable_paths(hidden=Path(os.environ.pop("FARM_HOME")))
    importlib.import_module("triton.language")
    if os.environ["CUDA_VISIBLE_DEVICES"]:
        triton_hooks.hash_own_files()
    else:
        CpuDevice().close()  # which loads Triton's interpreter
    gc.freeze()
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        if (pid := os.fork()) == 0:
            control.close()
            _become_sandbox(readable, *descriptors)
        with suppress(OSError):
            os.setpgid(pid, pid)  # here too, so that it has its group before anyone signals that
        for descriptor in descriptors:
            os.close(descriptor)
        control.send(b"%d" % pid)
    os._exit(0)


if __name__ == "__main__":
    main()
