import math

import torch

from farm_kernels.layernorm.functional import layer_norm


class LayerNorm(torch.nn.LayerNorm):
    """`torch.nn.LayerNorm`, with its arguments and its state, on our kernels."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        axes = len(self.normalized_shape)
        if tuple(x.shape[-axes:]) != self.normalized_shape:
            raise ValueError(f"x has shape {list(x.shape)}; it must end in {list(self.normalized_shape)}")
        if axes == 1:
            return layer_norm(x, self.weight, self.bias, self.eps)
        width = math.prod(self.normalized_shape)
        weight, bias = (None if one is None else one.reshape(width) for one in (self.weight, self.bias))
        return layer_norm(x.flatten(-axes), weight, bias, self.eps).view(x.shape)
