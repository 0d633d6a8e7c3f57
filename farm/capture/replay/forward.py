"""Gives a backward operator what its forward operator saves."""

from collections.abc import Mapping
from typing import Any

import torch

from farm.capture import compat
from farm.capture.notation import Tensor
from farm.capture.saved import FORWARDS


def with_saved(operator: Any, described: Mapping[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    wanted = [
        name for name, one in described.items() if isinstance(one, Tensor) and one.values and one.values.kind == "saved"
    ]
    if not wanted or not (forward := FORWARDS.get(compat.base_name(operator))):
        return arguments
    packet = getattr(torch.ops.aten, forward.operator)
    overload = getattr(packet, str(operator).rpartition(".")[2], packet.default)
    known = {**_implied(forward.operator, arguments), **forward.constants, **arguments}
    known |= {name: arguments[source] for name, source in forward.renamed.items()}
    names = [one.name for one in compat.arguments_of(overload) if one.name in known]
    with torch.enable_grad():  # without it, oneDNN's LSTM saves no workspace
        outputs = overload(**{name: known[name] for name in names})
    saved = dict(zip(forward.outputs.split(), outputs, strict=False))
    return arguments | {name: saved[name] for name in wanted}


def _implied(forward: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The forward operator's arguments that show only in the backward one's shapes."""
    if forward.startswith("adaptive_max_pool"):
        return {"output_size": arguments["grad_output"].shape[-int(forward[-2]) :]}
    if forward == "_embedding_bag":
        gradient = arguments["grad"]
        return {
            "weight": torch.randn(arguments["num_weights"], gradient.shape[1], dtype=gradient.dtype),
            "include_last_offset": len(arguments["offsets"]) > len(gradient),
        }
    return {}
