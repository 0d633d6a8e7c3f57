"""The inside of a builder: it runs a candidate once, with no card, only to fill that candidate's caches."""

import base64
import json
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from farm.adapters.candidates import confinement, inside, kernelbench, limits, sol_execbench, transfer
from farm.adapters.candidates.manifest import Rules
from farm.adapters.extensions import build_for
from farm.adapters.modules import module_from_text
from farm.host.cores import claim_core, spare_cores
from farm.measuring.compat import absent_gpu, triton_hooks
from farm.measuring.devices import Device


def serve(channel: socket.socket, readable: list[confinement.Rule], _: int | None) -> None:
    """Nobody waits for a builder, so its first process stays outside the confinement and holds it to the limits."""
    request = json.loads(channel.makefile("rb").readline())
    rules, cores, core = Rules(**request.pop("rules")), spare_cores(), None
    needs_core = request.pop("needs_core")
    while needs_core and not (core := claim_core(cores)):
        time.sleep(limits.TICK_S)
    os.nice(19)
    if (child := os.fork()) == 0:
        if core:
            core.close()
        return inside.send(channel, _build(readable, **request))
    with core or nullcontext():
        started = time.monotonic()
        while not os.waitpid(child, os.WNOHANG)[0]:
            if failure := limits.exceeded(rules, os.getpid(), time.monotonic() - started):
                inside.send(channel, vars(failure))
                os.killpg(0, signal.SIGKILL)
            time.sleep(limits.TICK_S)
    channel.shutdown(socket.SHUT_WR)
    os.killpg(0, signal.SIGSTOP)  # with whatever it left running, until the measuring process ends the group


def _build(
    readable: list[confinement.Rule],
    entry: dict[str, Any],
    card: dict[str, Any] | None,
    params: dict[str, Any],
    inputs: tuple[str, int],
    has_grad: bool,
) -> dict[str, Any]:
    """It reports only a compiler's error. Any other may come from the lack of a card or of data."""
    try:
        confined = inside.Confined(readable, has_gpu=False, **entry)
        if card is None:
            confined.import_candidate()
        else:
            build_for((card["major"], card["minor"]))
            with absent_gpu.pretending(card), torch.set_grad_enabled(has_grad):
                function = _function_of(confined, params)
                memory = torch.empty(inputs[1], dtype=torch.uint8, device="cuda:0")
                triton_hooks.build_driver_module()
                function(*transfer.unpack_inputs(base64.b64decode(inputs[0]), memory))
    except BaseException as error:
        if str(error).startswith("Error building extension"):
            return inside.failed(error, None)
    return {"value": None}


def _function_of(confined: inside.Confined, params: dict[str, Any]) -> Callable[..., Any]:
    module, problem, device = confined.import_candidate(), confined.problem, Device()
    device.torch_device = torch.device("cuda", 0)
    assert confined.candidate
    if problem.kind == "kernelbench":
        reference = module_from_text("farm_problem", problem.code)
        return kernelbench.constructed(module.ModelNew, reference, getattr(torch, params["dtype"]), 0, device)
    return sol_execbench.function_of(module, confined.candidate, problem.definition, params, device.torch_device)


def preload() -> None:
    if os.environ["TRITON_INTERPRET"] == "0":
        triton_hooks.hash_own_files()
        triton_hooks.import_gluon()
        absent_gpu.load_lazy_parts()
