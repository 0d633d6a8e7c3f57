"""A candidate as a provider: a function that has a sandbox do the work, and takes that by its own clock."""

import base64
import functools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from farm.adapters.candidates import transfer
from farm.adapters.candidates.manifest import Problem, Rules
from farm.adapters.candidates.sandbox import Sandbox, SandboxServer
from farm.adapters.candidates.shared_memory import SharedMemory
from farm.adapters.modules import Location
from farm.api import Skip
from farm.measuring import warning_texts
from farm.measuring.cuda.names import LONGEST_NAME
from farm.measuring.devices import Device
from farm.measuring.protocol import Failure, KernelTime, Round

_WARNINGS = (warning_texts.STREAM_DOES_NOT_WAIT, warning_texts.NO_RECORDS)  # that a timer gives


@dataclass(frozen=True)
class Setting:
    """What the candidates of one group share."""

    server: SandboxServer
    location: Location
    problem: Problem
    rules: Rules
    seed: int
    device: Device
    shared: SharedMemory
    inputs_size: int  # the outputs come after


class RemoteFunction:
    def __init__(self, setting: Setting, name: str | None) -> None:
        """Its process starts, and `wait_until_open` is next.

        With no name, it does nothing but return `params["output_bytes"]` bytes.
        """
        self.last_call_us = 0.0  # from the request to the answer
        self.was_interpreted = False
        self.warm_ups = 0  # before each call, on the last call's values
        self._setting = setting
        self._sandbox = Sandbox(setting.server, setting.rules, setting.shared.descriptor)
        self._pickled: bytes | None = None
        self._first_inputs: transfer.PackedInputs | None = None
        self._changes_inputs: bool | None = None
        self._sandbox.send(step="open", entry=self._sandbox.entry(setting.location, setting.problem, name))

    def wait_until_open(self) -> None:
        self._sandbox.receive()

    def construct(self, params: dict[str, Any]) -> None:
        """Imports the candidate too."""
        setting = self._setting
        memory = {"size": setting.shared.size, "inputs_size": setting.inputs_size}
        self._sandbox.ask("construct", params=params, seed=setting.seed, **memory)
        self._sandbox.require_within_limits()

    def construct_otherwise(self) -> bool:
        self._changes_inputs = None
        return self._sandbox.ask("construct_otherwise") is True

    def __call__(self, *args: Any) -> Any:
        setting = self._setting
        packed = transfer.pack_inputs(args, setting.device.torch_device)
        if packed.size > setting.inputs_size:
            raise Skip("these inputs are larger than the first")
        if packed.pickled != self._pickled:  # before it can see the values
            self._sandbox.ask("bind", pickled=base64.b64encode(packed.pickled).decode())
            self._pickled = packed.pickled
        call = functools.partial(self._sandbox.ask, "call", seed=torch.initial_seed(), has_grad=torch.is_grad_enabled())
        for _ in range(0 if self._changes_inputs else self.warm_ups):
            call()
        pairs, outputs = self._copied_in(packed), setting.shared.bytes[setting.inputs_size :]
        started = time.perf_counter()
        answer = call()
        self.last_call_us = (time.perf_counter() - started) * 1e6
        with _distrusted():
            output, self.was_interpreted = (
                transfer.read_output(answer["output"], outputs),
                bool(answer["was_interpreted"]),
            )
        if self._changes_inputs is None:
            self._changes_inputs = not all(torch.equal(own, shared) for own, shared in pairs)
            self._first_inputs = packed
            self._sandbox.require_within_limits()
        for own, shared in pairs:
            own.copy_(shared)
        setting.device.synchronize()
        return output

    def sample(self, timer: str, cache: str, count: int, seconds: float) -> Round:
        """What the sandbox says that calls on the first call's inputs take."""
        assert self._first_inputs
        self._copied_in(self._first_inputs)
        said = self._sandbox.ask(
            "sample", timer=timer, cache=cache, count=count, seconds=seconds, restores=self._changes_inputs
        )
        return read_round(said, count)

    def profile(self, label: str) -> None:
        assert self._first_inputs
        self._copied_in(self._first_inputs)
        self._sandbox.ask("profile", label=label)

    def release_memory(self) -> None:
        self._sandbox.ask("release_memory")

    def close(self) -> None:
        self._sandbox.close()

    def _copied_in(self, packed: transfer.PackedInputs) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each storage with its copy. The last answer is wiped, since it may be another candidate's."""
        memory = self._setting.shared.bytes
        pairs = [(own, memory[offset : offset + len(own)]) for offset, own in packed.storages]
        memory[self._setting.inputs_size :].fill_(0xFF)
        for own, shared in pairs:
            shared.copy_(own)
        self._setting.device.synchronize()
        return pairs


def read_round(said: dict[str, Any], count: int) -> Round:
    """A sandbox's round of at most `count` samples, with every field bounded."""
    with _distrusted():
        samples, host = ([_duration(one) for one in said[key][:count]] for key in ("samples_us", "host_us"))
        if said["timer"] not in ("gpu", "events", "wall") or len(host) < len(samples):
            raise ValueError
        kernels = [_kernel(one) for one in said["kernels"][:64]]
        warnings, peak = [one for one in _WARNINGS if one in said["warnings"]], said["peak_memory_bytes"]
        taken = Round(said["timer"], "cold" if said["cache"] == "cold" else "warm", samples, host, kernels, warnings)
        return replace(taken, peak_memory_bytes=peak and int(peak) % 2**63, waits_for_gpu=bool(said["waits_for_gpu"]))


def _kernel(said: dict[str, Any]) -> KernelTime:
    sizes = (None if said[key] is None else int(said[key]) % 2**31 for key in ("registers", "shared_memory_bytes"))
    name, launches = str(said["name"])[:LONGEST_NAME], int(said["launches"]) % 2**31
    return KernelTime(name, _duration(said["time_us"]), launches, *sizes)


def _duration(value: Any) -> float:
    if not 0 < float(value) < math.inf:
        raise ValueError(value)
    return float(value)


@contextmanager
def _distrusted() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (ValueError, LookupError, TypeError, RuntimeError, OverflowError):
        raise Failure("wrong", "its process gave an answer that farm's code there would not have") from None
