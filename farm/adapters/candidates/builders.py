"""Builds candidates' extensions and Triton kernels on the spare cores, ahead of their turns on the card."""

import base64
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import torch

from farm.adapters.candidates.manifest import Candidate, Problem, Rules
from farm.adapters.candidates.sandbox import Sandbox, SandboxServer
from farm.adapters.candidates.transfer import PackedInputs
from farm.adapters.modules import Location
from farm.api import Skip
from farm.host.cores import spare_cores
from farm.measuring.protocol import Failure

_Key = tuple[str, str]  # a candidate's digest, and the point that it is built for


class Builders:
    """They outlive a group, so that the next part of a problem finds its candidates built."""

    def __init__(self, location: Location, rules: Rules, device: torch.device) -> None:
        self.width = len(spare_cores())
        self._location, self._rules, self._card = location, rules, _properties(device)
        self._server = SandboxServer("builder_process", has_gpu=False)
        self._running: dict[_Key, Sandbox] = {}
        self._done: dict[_Key, Failure | None] = {}

    def get_ready(self, candidates: Iterable[Candidate]) -> None:
        """Their server takes seconds to start."""
        if any(map(self._may_build, candidates)):
            self._server.start()

    def start(self, problem: Problem, name: str, params: dict[str, Any], inputs: PackedInputs, has_grad: bool) -> None:
        candidate = problem.candidates[name]
        if (key := _key(candidate, params)) in self._running or key in self._done:
            return
        if not self._may_build(candidate):
            self._done[key] = None
            return
        while len(self._running) > 4 * self.width + 16:  # their turns went to other workers
            self._running.pop(next(iter(self._running))).close()
        builder = self._running[key] = Sandbox(self._server, self._rules, None)
        builder.send(
            needs_core=bool(self._running.keys() - {key}),  # else it has this process's, which will wait for it
            rules=asdict(self._rules),
            entry=builder.entry(self._location, problem, name),
            card=self._card,
            params=params,
            inputs=(base64.b64encode(inputs.pickled).decode(), inputs.size),
            has_grad=has_grad,
        )

    def wait(self, candidate: Candidate, params: dict[str, Any]) -> Failure | None:
        """Returns a failure that the candidate would only take as long to repeat."""
        if builder := self._running.pop(key := _key(candidate, params), None):
            self._done[key] = None
            try:
                builder.receive(is_limited=False)
            except (Failure, Skip) as failure:
                if isinstance(failure, Failure) and failure.stage == "build":
                    self._done[key] = failure.with_traceback(None)
            finally:
                builder.close()
        return self._done.get(key)

    def _may_build(self, candidate: Candidate) -> bool:
        signs = (b"cpp_extension", b"triton") if self._card else (b"cpp_extension",)
        texts = candidate.files(self._location.folder or "").values()
        is_compiled = not candidate.entry.endswith(".py") or any(sign in text for text in texts for sign in signs)
        return is_compiled and self.width > 0


def _key(candidate: Candidate, params: dict[str, Any]) -> _Key:
    return candidate.digest, repr(params)


def _properties(device: torch.device) -> dict[str, Any] | None:
    if device.type != "cuda":
        return None
    card = torch.cuda.get_device_properties(device)
    found = {name: getattr(card, name) for name in dir(card) if not name.startswith("_")}
    return {name: value for name, value in found.items() if isinstance(value, int | str)}
