from typing import Any

import torch
from torch.nn.functional import linear

import farm
from farm_kernels.labels import labelled
from farm_kernels.peers import autotuning_mode, compiled, peer
from farm_kernels.swiglu import functional
from farm_kernels.swiglu.reference import decomposed_swiglu, eager_swiglu


@farm.benchmark
@labelled
def swiglu(
    b: int, i: int, h: int, dtype: torch.dtype = torch.bfloat16, bias: bool = False, autocast: bool = False
) -> farm.Inputs:
    """The SwiGLU block on [b, i], through h and back to i. `autocast` is to fp16."""
    parameters = []
    for inputs, outputs in ((i, h), (i, h), (h, i)):
        layer = torch.nn.Linear(inputs, outputs, bias, dtype=dtype)  # unscaled weights would overflow fp16
        parameters += [layer.weight.detach().requires_grad_(), layer.bias.detach().requires_grad_() if bias else None]
    x = torch.randn(b, i, dtype=dtype, requires_grad=True)
    flops = {"fwd": 6 * b * i * h, "bwd": 12 * b * i * h}
    return farm.Inputs(x, *parameters, flops=flops, autocast=torch.float16 if autocast else None)


def _packed_operands(*operands: Any) -> tuple[torch.Tensor | None, ...]:
    x, w1, b1, w2, b2, w3, b3 = operands
    return x, torch.stack((w1, w2)), None if b1 is None else torch.stack((b1, b2)), w3, b3


swiglu.provider("packed", prepare=_packed_operands)(functional.swiglu_packed)
swiglu.provider("fused")(functional.swiglu)
swiglu.provider("decomposed")(decomposed_swiglu)
swiglu.reference("eager")(eager_swiglu)


@swiglu.provider("compile")
def inductor(*operands: Any) -> torch.Tensor:
    return compiled(eager_swiglu)(*operands)


@swiglu.provider("compile_autotune")
def autotuned_inductor(*operands: Any) -> torch.Tensor:
    return compiled(eager_swiglu, autotuning_mode())(*operands)


@swiglu.provider("liger")
def liger(*operands: Any) -> torch.Tensor:
    """As Liger's own SwiGLU module: its activation between torch's products."""
    activation = peer("liger-kernel", "liger_kernel.ops.swiglu", "LigerSiLUMulFunction")
    x, w1, b1, w2, b2, w3, b3 = operands
    return linear(activation.apply(linear(x, w1, b1), linear(x, w2, b2)), w3, b3)
