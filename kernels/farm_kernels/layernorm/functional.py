from typing import Any

import torch

from farm_kernels.arguments import autocast_dtype, constant_number, require_last_axis, require_tensor
from farm_kernels.layernorm.backward import backward
from farm_kernels.layernorm.forward import forward
from farm_kernels.replaying import apply, once_differentiable, replayed


def layer_norm(
    x: torch.Tensor, weight: torch.Tensor | None = None, bias: torch.Tensor | None = None, eps: float = 1e-5
) -> torch.Tensor:
    """Normalises the last axis, with the biased variance and fp32 statistics.

    The output has x's dtype, or under CUDA autocast fp32, as torch's has.
    """
    return _layer_norm(x, weight, bias, eps)


@replayed
def _layer_norm(x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, eps: float) -> torch.Tensor:
    require_last_axis("x", x)
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None:
            require_tensor(name, parameter, shape=x.shape[-1:], device=x.device)
    eps = constant_number("eps", eps)
    if not eps >= 0:
        raise ValueError(f"eps must be a number that is not negative, and is {eps!r}")
    dtype = torch.float32 if x.is_cuda and autocast_dtype(x) is not None else x.dtype
    if torch.compiler.is_compiling():
        return apply(_CompiledLayerNorm, x, weight, bias, (eps, dtype))
    # Launched out here, the kernel is part of this replay, and a call that trains finds one signature and not two.
    scales, shifts = (None if one is None else one.detach() for one in (weight, bias))
    return apply(_LayerNorm, x, weight, bias, forward(x.detach(), scales, shifts, eps, dtype))


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, outputs: tuple[Any, Any]
    ) -> torch.Tensor:
        y, statistics = outputs
        ctx.save_for_backward(x, weight, statistics)
        ctx.bias_dtype = None if bias is None else bias.dtype
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight, statistics = ctx.saved_tensors
        _, wants_dw, wants_db, _ = ctx.needs_input_grad
        dw_dtype, db_dtype = weight.dtype if wants_dw else None, ctx.bias_dtype if wants_db else None
        dx, dw, db = backward(dy, x, weight, statistics, dw_dtype, db_dtype)
        return dx, dw if wants_dw else None, db if wants_db else None, None


class _CompiledLayerNorm(_LayerNorm):
    """torch.compile must see the output made inside."""

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, options: tuple[Any, Any]
    ) -> torch.Tensor:
        return _LayerNorm.forward(ctx, x, weight, bias, forward(x, weight, bias, *options))
