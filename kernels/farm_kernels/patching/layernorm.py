"""`torch.nn.LayerNorm`."""

from collections.abc import Callable
from typing import Any

import torch

from farm_kernels.bypassing import PLAIN_TENSORS, has_its_own_forward
from farm_kernels.layernorm import layer_norm
from farm_kernels.patching.conditions import kernels_take


def resembles(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.LayerNorm)


def objection(module: Any) -> str | None:
    if type(module) is not torch.nn.LayerNorm:
        return f"{type(module).__name__} is a subclass of torch's LayerNorm"
    if not has_its_own_forward(torch.nn.LayerNorm):
        return "something else has replaced its forward"
    if len(module.normalized_shape) != 1:
        return "it normalises more than the last axis"
    if module.weight is not None and type(module.weight) not in PLAIN_TENSORS:
        return f"its weight is a {type(module.weight).__name__}"
    return None


def new_forward(original: Any) -> Callable[..., torch.Tensor]:
    def forward(self: Any, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        if kernels_take(input, weight, bias) and input.shape[-1:] == self.normalized_shape:
            return layer_norm(input, weight, bias, self.eps)
        return original.forward(self, input)

    return forward
