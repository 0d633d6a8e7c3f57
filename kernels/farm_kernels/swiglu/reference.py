"""SwiGLU in plain torch: as one would write it, and with its backward pass written out."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear, silu

from farm_kernels.arguments import autocast_dtype


def eager_swiglu(
    x: torch.Tensor,
    w1: torch.Tensor,
    b1: torch.Tensor | None,
    w2: torch.Tensor,
    b2: torch.Tensor | None,
    w3: torch.Tensor,
    b3: torch.Tensor | None,
) -> torch.Tensor:
    return linear(silu(linear(x, w1, b1)) * linear(x, w2, b2), w3, b3)


def decomposed_swiglu(*operands: Any) -> torch.Tensor:
    """Takes what `eager_swiglu` takes."""
    if (dtype := autocast_dtype(operands[0])) is not None:
        operands = tuple(None if one is None else one.to(dtype) for one in operands)
    return _Decomposed.apply(*operands)


class _Decomposed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *operands: Any) -> torch.Tensor:
        x, w1, b1, w2, b2, w3, b3 = operands
        a, b = linear(x, w1, b1), linear(x, w2, b2)
        gate = silu(a)
        hidden = gate * b
        ctx.save_for_backward(x, w1, w2, w3, a, b, gate, hidden)
        return linear(hidden, w3, b3)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, w1, w2, w3, a, b, gate, hidden = ctx.saved_tensors
        dhidden = dy @ w3
        da, db = torch.ops.aten.silu_backward(dhidden * b, a), dhidden * gate
        gradients = [da @ w1 + db @ w2]
        for output, given, wants_bias in zip((da, db, dy), (x, x, hidden), ctx.needs_input_grad[2::2], strict=True):
            rows = torch.atleast_2d(output).flatten(0, -2)
            gradients += [rows.T @ torch.atleast_2d(given).flatten(0, -2), rows.sum(0) if wants_bias else None]
        return tuple(gradients)
