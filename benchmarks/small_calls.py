"""The calls that host_time.py times, at sizes where the host is the limit."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from farm_kernels import einsum, layernorm, linear_attention, sparse, swiglu
from farm_kernels.swiglu.reference import eager_swiglu

DEVICE = "cuda"

Call = Callable[..., Any]
Case = tuple[list[torch.Tensor], Call, Call | None]  # inputs, our function of them, and torch's


def randn(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [torch.randn(shape, device=DEVICE, dtype=torch.bfloat16) / 8 for shape in shapes]


def layer_norm(rows: int, width: int) -> Case:
    inputs = randn((rows, width), (width,), (width,))
    return inputs, layernorm.layer_norm, lambda x, w, b: torch.nn.functional.layer_norm(x, (width,), w, b)


def stacked_layer_norms(layers: int, rows: int, width: int) -> Case:
    """As in a model, whose layers share one waking of autograd's thread."""
    _, *functions = layer_norm(rows, width)

    def stacked(function: Call, x: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            x = function(x, weight, bias)
        return x

    return randn((rows, width), *[(width,)] * 2 * layers), *(functools.partial(stacked, one) for one in functions)


def product(m: int, k: int, n: int) -> Case:
    return randn((m, k), (k, n)), functools.partial(einsum.einsum, "mk,kn->mn"), torch.matmul


def swiglu_mlp(rows: int, width: int, hidden: int) -> Case:
    shapes = [(rows, width), *[(hidden, width), (hidden,)] * 2, (width, hidden), (width,)]
    return randn(*shapes), swiglu.swiglu, eager_swiglu


def attention(name: str, *shape: int) -> Case:
    inputs, function = randn(*[shape] * 4), getattr(linear_attention, name)
    inputs[3] = -inputs[3].abs()
    return inputs if name.endswith("gla") else inputs[:3], lambda *tokens: function(*tokens)[0], None


def decoding(batch: int, heads: int, size: int) -> Case:
    *tokens, state = randn(*[(batch, 1, heads, size)] * 4, (batch, heads, size, size))
    states = {"initial_state": state.float(), "output_final_state": True}
    return tokens, functools.partial(linear_attention.fused_recurrent_gla, **states), None


def on_a_pattern(name: str, batch: int, side: int, depth: int) -> Case:
    mask = torch.rand(side, side, generator=torch.Generator().manual_seed(0)) < 0.05
    pattern = sparse.Pattern.from_mask(mask.to(DEVICE))
    a, b, values = randn((batch, side, depth), (batch, side, depth), (batch, pattern.nnz))
    return {
        "sddmm": ([a, b], lambda a, b: sparse.sddmm(a, b, pattern), None),
        "softmax": ([values], lambda values: sparse.softmax(values, pattern), None),
        "spmm": ([values, b], lambda values, b: sparse.spmm(values, pattern, b), None),
    }[name]


# "fwd" wants no gradient, "train" is a forward pass that does, and "fwd_bwd" also takes it.
CASES = [
    *[("fwd", layer_norm, *size) for size in [(2048, 1024), (37, 768), (512, 4096)]],
    ("train", layer_norm, 2048, 1024),
    *[("fwd_bwd", layer_norm, *size) for size in [(2048, 1024), (37, 768)]],
    ("fwd_bwd", stacked_layer_norms, 8, 37, 768),
    *[("fwd", product, *size) for size in [(1024, 1024, 1024), (384, 512, 640), (16, 4096, 256)]],
    *[("fwd", swiglu_mlp, *size) for size in [(256, 256, 512), (40, 384, 1024)]],
    *[(mode, swiglu_mlp, 256, 256, 512) for mode in ("train", "fwd_bwd")],
    ("fwd", attention, "chunk_gla", 1, 64, 4, 32),
    *[(mode, attention, "chunk_retention", 2, 128, 4, 64) for mode in ("fwd", "train", "fwd_bwd")],
    ("fwd", attention, "fused_recurrent_gla", 2, 16, 4, 64),
    ("fwd", decoding, 4, 8, 64),
    *[("fwd", on_a_pattern, name, 4, 256, 64) for name in ("sddmm", "softmax", "spmm")],
    *[(mode, on_a_pattern, "spmm", 4, 256, 64) for mode in ("train", "fwd_bwd")],
]


def calls_of(mode: str, make: Callable[..., Case], *sizes: Any) -> list[Call]:
    inputs, *functions = make(*sizes)
    inputs = [one.requires_grad_(mode != "fwd") for one in inputs]
    if mode != "fwd_bwd":
        return [functools.partial(function, *inputs) for function in functions if function]
    upstream = torch.randn_like(functions[0](*inputs))

    def both_passes(function: Call) -> Any:
        return torch.autograd.grad(function(*inputs), inputs, upstream)

    return [functools.partial(both_passes, function) for function in functions if function]
