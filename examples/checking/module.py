"""A module as an input. Its weights are drawn anew like any tensor, and backward modes check their gradients."""

import torch
from torch import nn

import farm


@farm.benchmark
def mlp(tokens: int = 512, width: int = 256, dtype: torch.dtype = torch.float32) -> farm.Inputs:
    model = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)).to(dtype)
    return farm.Inputs(model, torch.randn(tokens, width, dtype=dtype, requires_grad=True))


@mlp.reference("module")
def as_written(model: nn.Sequential, x: torch.Tensor) -> torch.Tensor:
    return model(x)


def transposed_weights(model: nn.Sequential, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Work on the weights alone belongs in `prepare`, which is not timed, and runs again when they change."""
    up, _, down = model
    return x, up.weight.T.contiguous(), up.bias, down.weight.T.contiguous(), down.bias


@mlp.provider("transposed", prepare=transposed_weights)
def transposed(
    x: torch.Tensor, up: torch.Tensor, up_bias: torch.Tensor, down: torch.Tensor, down_bias: torch.Tensor
) -> torch.Tensor:
    return torch.addmm(down_bias, torch.addmm(up_bias, x, up).relu_(), down)
