"""The inside of a sandbox, where a candidate is called and timed."""

import base64
import importlib
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from farm.adapters.candidates import confinement, inside, kernelbench, shared_memory, sol_execbench, transfer
from farm.adapters.modules import module_from_text
from farm.api import Provider
from farm.measuring.checking import trees
from farm.measuring.checking.call import Call
from farm.measuring.checking.draws import Draw
from farm.measuring.checking.guards import OutputBands, overrun_failure
from farm.measuring.checking.snapshot import Snapshot
from farm.measuring.compat import triton_hooks
from farm.measuring.devices import CpuDevice, Device, open_device
from farm.measuring.protocol import Failure, Round
from farm.measuring.timing.timers import Timed, Timer

_CLOCKS = ("time", "farm.measuring.timing.", "farm.measuring.cuda.", "farm.measuring.compat.torch_internals")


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

    def open(self, entry: dict[str, Any]) -> None:
        """None of the candidate's code runs yet."""
        uuid = os.environ["CUDA_VISIBLE_DEVICES"] or None
        self._confined = inside.Confined(self._readable, uuid is not None, **entry)
        self.device = device = open_device(uuid)
        if uuid:
            triton_hooks.time_candidates_with(lambda: triton_hooks.benchmarker_of(device.time_candidate_ms))
            _start_libraries(device)

    def construct(self, params: dict[str, Any], seed: int, size: int, inputs_size: int) -> None:
        assert self.device and self._descriptor
        shared = shared_memory.attach(self._descriptor, size, self.device.torch_device)
        self._shared, self._inputs, self._outputs = shared, shared[:inputs_size], shared[inputs_size:]
        self._functions = self._functions_for(params, seed, self.device)
        self._function = next(self._functions)

    def construct_otherwise(self) -> bool:
        """Returns whether there was another way to give it the reference's weights."""
        if (function := next(self._functions, None)) is not None:
            self._function, self._is_guarded = function, True
        return function is not None

    def bind(self, pickled: str) -> None:
        self._args = transfer.unpack_inputs(base64.b64decode(pickled), self._shared)
        self._is_guarded = True  # for one call

    def call(self, seed: int, has_grad: bool) -> dict[str, Any]:
        assert self.device
        launches = self.device.interpreted_launches()
        torch.set_grad_enabled(has_grad)
        self.device.seed(seed)
        bands, self._is_guarded = OutputBands() if self._is_guarded else None, False
        with bands or nullcontext():
            output = self._function(*self._args)
        self.device.synchronize()
        described = transfer.write_output(output, self._outputs)
        if bands and (place := bands.overrun(trees.leaves(output, "output"))):
            raise overrun_failure(place)
        self.device.synchronize()
        return {"output": described, "was_interpreted": self.device.interpreted_launches() > launches}

    def sample(self, timer: str, cache: str, count: int, seconds: float, restores: bool) -> Round:
        assert self.device
        self._timer = self._timer or self.device.make_timer(timer, cache)
        timed = self._timed(self.device, restores)
        self.device.start_counting_memory()
        taken = self._timer.take(timed, count, seconds)
        taken.peak_memory_bytes = self.device.peak_memory()
        if replaced := [name for name, one in _clock_functions().items() if self._clocks.get(name, one) is not one]:
            raise Failure("wrong", f"it replaces {replaced[0]}, which times it")
        return taken

    def profile(self, label: str) -> None:
        assert self.device
        with self.device.profiling(label):
            self._function(*self._args)
            self.device.synchronize()

    def release_memory(self) -> None:
        assert self.device
        self.device.release_memory(keep_some=False)
        self.device.wait_for_scrubbing()

    def _timed(self, device: Device, restores: bool) -> Timed:
        if device.torch_device.type == "cuda":
            return _Timed(self._function, self._args, self._inputs, self._inputs.clone() if restores else None)
        # On a CPU, the work between two calls slows the second, so it must be the work that the baseline has there.
        call = Call(
            Provider("candidate", self._function), "fwd" if torch.is_grad_enabled() else "inference", None, device.seed
        )
        call.first(Draw(self._args, Snapshot([self._shared]), torch.initial_seed()))
        call.arguments.tidy_up()
        return call

    def _functions_for(self, params: dict[str, Any], seed: int, device: Device) -> Iterator[Callable[..., Any]]:
        problem, candidate = self._confined.problem, self._confined.candidate
        if candidate is None:
            output = torch.zeros(params["output_bytes"], dtype=torch.uint8, device=device.torch_device)
            return iter([lambda *_: output])
        module = self._confined.import_candidate()
        if problem.kind == "kernelbench":
            reference = module_from_text("farm_problem", problem.code)
            return kernelbench.models_of(module, reference, getattr(torch, params["dtype"]), seed, device)
        return iter([sol_execbench.function_of(module, candidate, problem.definition, params, device.torch_device)])


def _start_libraries(device: Device) -> None:
    """cuBLAS and cuDNN. Sandboxes open side by side, and a first call would spend its own turn on this."""
    zeros = torch.zeros(8, 8, 8, 8, device=device.torch_device)
    torch.nn.functional.linear(zeros[0, 0], zeros[0, 0], zeros[0, 0, 0])
    torch.nn.functional.conv2d(zeros, zeros)
    device.synchronize()


def _clock_functions() -> dict[str, Any]:
    modules = [one for name, one in sys.modules.items() if name == _CLOCKS[0] or name.startswith(_CLOCKS[1:])]
    classes = [one for module in modules for one in vars(module).values() if isinstance(one, type)]
    owners: list[Any] = [*modules, *classes, torch.cuda, torch.cuda.Event]
    return {f"{owner.__name__}.{name}": one for owner in owners for name, one in vars(owner).items() if callable(one)}


def serve(channel: socket.socket, readable: list[confinement.Rule], descriptor: int | None) -> None:
    steps = Steps(readable, descriptor)
    for line in channel.makefile("rb"):
        request = json.loads(line)
        try:
            answer = {"value": getattr(steps, request.pop("step"))(**request)}
        except BaseException as error:
            answer = inside.failed(error, steps.device)
        inside.send(channel, answer)


def preload() -> None:
    importlib.import_module("triton.language")
    if os.environ["CUDA_VISIBLE_DEVICES"]:
        triton_hooks.hash_own_files()
        triton_hooks.import_gluon()
    else:
        CpuDevice().close()  # which loads Triton's interpreter
