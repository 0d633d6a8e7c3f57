"""A definition of SOL-ExecBench, with its workloads. Their axes are worked out when the run is planned."""

import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from farm.adapters.candidates.manifest import REFERENCE, Candidate
from farm.api import Benchmark, Inputs
from farm.measuring.protocol import Failure


def benchmark_of(reference: ModuleType, definition: dict[str, Any], workload: str, folder: str) -> Benchmark:
    """`folder` holds the bundle."""
    axes, given = (definition["workloads"][workload][key] for key in ("axes", "inputs"))

    def make_inputs(**_: Any) -> Inputs:
        scalars = {name: one["value"] for name, one in given.items() if one["type"] == "scalar"}
        device, custom = torch.get_default_device(), definition.get("custom_inputs_entrypoint")
        has_custom = any(one["type"] == "custom" for one in given.values())
        values = (getattr(reference, custom)(axes | scalars, device) if custom and has_custom else {}) | scalars
        for name, one in given.items():
            if one["type"] == "safetensors":
                stored = importlib.import_module("safetensors.torch").load_file(Path(folder, one["path"]))
                values[name] = stored[one["tensor_key"]].to(device)
        return Inputs(
            *(values[name] if name in values else _random(one, axes) for name, one in definition["inputs"].items())
        )

    benchmark = Benchmark(make_inputs)
    benchmark.reference(REFERENCE)(reference.run)
    return benchmark


def function_of(
    module: ModuleType, candidate: Candidate, definition: dict[str, Any], params: dict[str, Any], device: torch.device
) -> Callable[..., Any]:
    """Of any candidate that is a plain function. A solution may take its outputs as its last arguments."""
    if (function := getattr(module, candidate.function or "run", None)) is None:
        raise Failure("error", f"it defines no function {candidate.function or 'run'}")
    if not candidate.takes_outputs:
        return function
    axes = definition["workloads"][params["workload"]]["axes"]
    layouts = [(_shape(one, axes), getattr(torch, one["dtype"])) for one in definition["outputs"].values()]

    def call(*inputs: Any) -> Any:
        outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in layouts]
        function(*inputs, *outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return call


def _random(described: dict[str, Any], axes: dict[str, int]) -> Any:
    shape, dtype = _shape(described, axes), getattr(torch, described["dtype"])
    if dtype.is_floating_point:
        values = torch.randn(shape, dtype=dtype) if dtype.itemsize > 1 else torch.randn(shape).to(dtype)
    else:
        low, high = (0, 2) if dtype == torch.bool else (-128, 128) if dtype.itemsize == 1 else (-1024, 1024)
        values = torch.randint(low, high, shape, dtype=dtype)
    return values.item() if described["shape"] is None else values


def _shape(described: dict[str, Any], axes: dict[str, int]) -> list[int]:
    return [axes[one] if one in axes else int(one) for one in described["shape"] or ()]
