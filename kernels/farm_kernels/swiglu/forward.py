"""Both input products and the activation, in one kernel.

With a = x W1ᵀ + b1 and b = x W2ᵀ + b2, it gives hidden = silu(a) ⊙ b. For training it also gives hidden's slopes in a
and in b. They take the room that a and b would, and leave the backward pass only a multiplication.
"""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import INTERPRETED, card_of, launcher
from farm_kernels.primitives import LOG2_E
from farm_kernels.replaying import bytes_between
from farm_kernels.swiglu.configs import forward_config
from farm_kernels.swiglu.product import engine_loads, launch_product, multiply

_LONGEST_ENGINE_STRIDE = 2**40  # bytes


def _empty_outputs(
    x: torch.Tensor, w1: torch.Tensor, b1: torch.Tensor | None, w2: torch.Tensor, b2: torch.Tensor | None, trains: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    rows, width = x.shape[0], w1.shape[0]
    return x.new_empty((rows, width)), x.new_empty((rows, 2 * width if trains else 0))


@launcher("swiglu_hidden", _empty_outputs)
def hidden_and_slopes(
    x: torch.Tensor, w1: torch.Tensor, b1: torch.Tensor | None, w2: torch.Tensor, b2: torch.Tensor | None, trains: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """x is [rows, I]. Returns [rows, H] and [rows, 2H]; the second has no columns unless it `trains`."""
    hidden, slopes = _empty_outputs(x, w1, b1, w2, b2, trains)
    if hidden.numel() == 0:
        return hidden, slopes
    x, w1, w2 = x.contiguous(), w1.contiguous(), w2.contiguous()
    b1, b2 = (None if bias is None else bias.contiguous() for bias in (b1, b2))
    # One wide product beats two narrow ones. So the weights are read where they lie, as two bands of one tensor.
    distance = bytes_between(w1, w2)
    if not w1.nbytes <= abs(distance) < _LONGEST_ENGINE_STRIDE or (INTERPRETED and x.is_cuda):
        w1, w2 = torch.stack((w1, w2))
        distance = w1.nbytes
    by_engine = engine_loads(x, [w1, w2], w1.shape[0])
    config = forward_config(x.shape[0], w1.shape[0], x.dtype, by_engine, trains, card_of(x.device))
    first, band_stride = w2 if distance < 0 else w1, abs(distance) // x.itemsize
    outputs = (hidden, slopes if trains else None)
    launch_product(swiglu_forward, config, by_engine, x, first, band_stride, b1, b2, *outputs, int(distance < 0))
    return hidden, slopes


@triton.jit(do_not_specialize=["rows", "first_tile", "end_tile", "first_cut_tile", "w2_is_first"])
def swiglu_forward(
    x: tl.tensor,
    weights: tl.tensor,
    narrow_weights: tl.tensor,
    band_stride: tl.tensor,
    rows: tl.tensor,
    first_tile: tl.tensor,
    end_tile: tl.tensor,
    first_cut_tile: tl.tensor,
    b1_ptr: tl.tensor,
    b2_ptr: tl.tensor,
    hidden_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    w2_is_first: tl.tensor,
    T: tl.constexpr,
) -> None:
    context = (b1_ptr, b2_ptr, hidden_ptr, slopes_ptr, w2_is_first)
    share = (first_tile, end_tile, first_cut_tile)
    multiply(x, weights, narrow_weights, band_stride, rows, share, context, _fetch_biases, _activate, T)


@triton.jit
def _fetch_biases(context: tl.tuple, patch: tl.tuple, H: tl.constexpr) -> tuple[tl.tensor, ...]:
    _, _, across, inside = patch
    biases: tl.tuple = ()
    for index in tl.static_range(2):
        if context[index] is not None:
            biases += (tl.load(context[index] + across.broadcast_to(inside.shape), inside),)
    return biases


@triton.jit
def _activate(context: tl.tuple, patch: tl.tuple, products: tl.tuple, biases: tl.tuple, H: tl.constexpr) -> None:
    b1_ptr, b2_ptr, hidden_ptr, slopes_ptr, w2_is_first = context
    row, down, across, inside = patch
    a = tl.where(w2_is_first != 0, products[1], products[0]).to(tl.float32)
    b = tl.where(w2_is_first != 0, products[0], products[1]).to(tl.float32)
    if b1_ptr is not None:
        a += biases[0].to(tl.float32)
    if b2_ptr is not None:
        b += biases[len(biases) - 1].to(tl.float32)
    root = tl.rsqrt(1 + tl.exp2(a * -LOG2_E))  # a division takes several more instructions
    sigmoid = root * root
    silu = a * sigmoid
    tl.store(hidden_ptr + row * H + (down * H + across), silu * b, inside)
    if slopes_ptr is not None:
        pointers = slopes_ptr + row * (2 * H) + (down * (2 * H) + across)
        tl.store(pointers, b * (sigmoid + silu * (1 - sigmoid)), inside)
        tl.store(pointers + H, silu, inside)
