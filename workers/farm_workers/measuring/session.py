"""The steps that a worker drives a measuring process through."""

import gc
import importlib.metadata
import json
import math
import platform
import socket
from types import ModuleType
from typing import Any

import torch

from farm.api import Skip
from farm.errors import BadInput
from farm.loading import find_benchmark, import_module, installed_source_hash, user_traceback
from farm_workers.measuring import devices, internals
from farm_workers.measuring.flags import Flags
from farm_workers.measuring.group import Group
from farm_workers.measuring.protocol import Checked, Failure, Loaded, Round, Versions

_MAX_DETAIL = 6000


def _triton_version() -> str | None:
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        return None


_VERSIONS = Versions(platform.python_version(), torch.__version__, _triton_version(), torch.version.cuda)


class Session:
    def __init__(self) -> None:
        self._device: devices.Device | None = None
        self._module: ModuleType | None = None
        self._flags = Flags.capture()
        self._group: Group | None = None

    def start(self, uuid: str | None) -> Versions:
        self._device = devices.open_device(uuid)
        self._device.check_health()
        return _VERSIONS

    def check_health(self) -> None:
        assert self._device
        self._flags.apply()
        self._device.check_health()

    def open(self, module: str, root: str | None) -> str | None:
        """Imports the one module that this process serves. Returns its hash, if it is an installed one."""
        self._module = import_module(module, root)
        self._flags = Flags.capture()
        return None if root else installed_source_hash(self._module)

    def load(self, attribute: str, params: dict[str, Any], seed: int, timer: str, cache: str) -> Loaded:
        assert self._module and self._device
        self.unload()
        self._group = Group(find_benchmark(self._module, attribute), params, seed, self._device, timer, cache)
        return self._group.describe()

    def find_truth(self, mode: str, is_last_try: bool) -> None:
        assert self._group
        self._group.find_truth(mode, is_last_try)

    def check(self, provider: str, mode: str) -> Checked:
        assert self._group
        return self._group.check(provider, mode)

    def sample(self, provider: str, mode: str, count: int, seconds: float) -> Round:
        assert self._group
        return self._group.sample(provider, mode, count, seconds)

    def unload(self) -> None:
        assert self._device
        if self._group is not None:
            self._group = None
            internals.reset_compiler()
        self._flags.apply()
        self._device.release_memory()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"value": getattr(self, request.pop("step"))(**request)}
        except BaseException as error:
            failure = self._classify(error)
        if failure.status == "oom":
            gc.collect()  # the traceback held the provider's tensors
        return {"failure": failure}

    def _classify(self, error: BaseException) -> Failure:
        if fault := self._device and self._device.fault():
            failure = Failure("crashed", f"CUDA fault: {fault}\n{user_traceback(error)}", fatal=True)
        elif isinstance(error, Failure):
            failure = error
        elif isinstance(error, Skip):
            failure = Failure("skipped", str(error) or "skipped, with no reason given")
        elif isinstance(error, BadInput):
            failure = Failure("error", str(error))
        elif isinstance(error, SystemExit):
            failure = Failure("crashed", f"it called exit({error.code!r})\n{user_traceback(error)}", fatal=True)
        else:
            failure = Failure("oom" if devices.is_out_of_memory(error) else "error", user_traceback(error))
        detail = failure.detail.encode(errors="replace").decode()
        if len(detail) > _MAX_DETAIL:
            detail = f"{detail[: _MAX_DETAIL // 2]}\n...\n{detail[-_MAX_DETAIL // 2 :]}"
        finite = failure.rel_error is not None and math.isfinite(failure.rel_error)
        return Failure(failure.status, detail, failure.fatal, failure.rel_error if finite else None)


def serve(channel: socket.socket) -> None:
    session = Session()
    for line in channel.makefile("rb"):
        channel.sendall(json.dumps(session.answer(json.loads(line)), default=vars).encode() + b"\n")
