import torch

import farm
from farm_kernels.labels import labelled
from farm_kernels.layernorm import layer_norm
from farm_kernels.peers import autotuning_mode, compiled, peer

EPS = 1e-5


@farm.benchmark
@labelled
def layernorm(b: int, m: int, k: int, dtype: torch.dtype = torch.float16) -> farm.Inputs:
    """LayerNorm of [b, m, k] over k, with weight and bias."""
    x = torch.randn(b, m, k, dtype=dtype, requires_grad=True)
    weight, bias = (torch.randn(k, dtype=dtype, requires_grad=True) for _ in range(2))
    return farm.Inputs(x, weight, bias, bytes={"fwd": 2 * x.nbytes, "bwd": 3 * x.nbytes})


@layernorm.provider("triton")
def ours(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return layer_norm(x, weight, bias, EPS)


@layernorm.reference("torch")
def eager(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, EPS)


@layernorm.provider("compile")
def inductor(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return compiled(eager)(x, weight, bias)


@layernorm.provider("compile_autotune")
def autotuned_inductor(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return compiled(eager, autotuning_mode())(x, weight, bias)


@layernorm.provider("liger")
def liger(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return peer("liger-kernel", "liger_kernel.ops.layer_norm", "LigerLayerNormFunction").apply(x, weight, bias, EPS)


@layernorm.provider("fla")
def fla(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return peer("fla-core", "fla.modules.norm.layernorm", "layer_norm")(x, weight, bias, eps=EPS)
