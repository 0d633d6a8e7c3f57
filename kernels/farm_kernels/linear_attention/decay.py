"""The decay between the tokens of a chunk.

Between tokens j and i it is exp(Σ g over (j, i]). The fast form splits that at the middle of the chunk's whole
decay, into a factor for i and one for j. Those factors overflow under strong decay.

The exact form splits at the boundary that lies between j and i in a binary tree over the chunk, one level at a
time. Both factors are then at most 1, and no sum is ever subtracted from another, so a huge gate hides no other.

Tiles here are [keys, tokens]. Sums over tokens are then products whose left operand stays in registers.
"""

import triton
import triton.language as tl

from farm_kernels.linear_attention.tiles import exact_product
from farm_kernels.primitives import LOG2_E

# The fast form's factors stay within e^±55, which leaves the inputs 14 orders of magnitude either way.
LARGEST_EXPONENT = tl.constexpr(55.0)


@triton.jit
def retention_gate(head: tl.tensor) -> tl.tensor:
    """log1p(−2^(−5−head)), by its series: from head 20 on, 1 − x would round to 1."""
    x = tl.exp2(-5.0 - head.to(tl.float32))
    return -x * (1 + x * (1 / 2 + x * (1 / 3 + x * (1 / 4 + x / 5))))


@triton.jit
def finite(g: tl.tensor) -> tl.tensor:
    """0 × −inf would be NaN in a product. exp(−1000) is 0 too, even in fp64, so no result changes."""
    return tl.maximum(g, -1000.0, propagate_nan=tl.PropagateNan.ALL).to(g.dtype)


@triton.jit
def centred_exponents(g: tl.tensor, PRECISION: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The running sum of g less half of its total, and that half."""
    token = tl.arange(0, g.shape[1])
    weights = tl.where(token[:, None] <= token[None, :], 0.5, -0.5)
    exponents = exact_product(finite(g) if g.dtype == tl.float32 else g, weights, None, PRECISION)
    return exponents, tl.sum(tl.where(token[None, :] == g.shape[1] - 1, exponents, 0.0), 1)


@triton.jit
def is_mild(half_total: tl.tensor) -> tl.tensor:
    return tl.min(half_total) > -LARGEST_EXPONENT


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    return tl.exp2(x * LOG2_E)  # tl.exp spends instructions on results too small to matter


@triton.jit
def exp_both_ways(x: tl.tensor) -> tuple[tl.tensor, ...]:
    x *= LOG2_E
    return tl.exp2(x), tl.exp2(-x)


@triton.jit
def edge_decay(g: tl.tensor, FROM_START: tl.constexpr, PRECISION: tl.constexpr) -> tl.tensor:
    """From the chunk's start through each token, or from after each token to the chunk's end."""
    token = tl.arange(0, g.shape[1])
    return _decay_of(g, (token[:, None] <= token[None, :]) == FROM_START, PRECISION)


@triton.jit
def level_decay(g: tl.tensor, half: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """Between each token and the middle of its block of 2 × `half` tokens."""
    gate, token = tl.arange(0, g.shape[1])[:, None], tl.arange(0, g.shape[1])[None, :]
    is_in_same_half = (gate ^ token) < half
    return _decay_of(g, is_in_same_half & ((gate <= token) == ((token & half) != 0)), PRECISION)


@triton.jit
def _decay_of(g: tl.tensor, chosen: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    return exp(exact_product(g, tl.where(chosen, 1.0, 0.0), None, PRECISION))


@triton.jit
def level_pairs(half: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    """The pairs of tokens that the middle of such a block separates."""
    token = tl.arange(0, CHUNK)
    differing = token[:, None] ^ token[None, :]
    return (differing >= half) & (differing < 2 * half)


@triton.jit
def retention_decay(head: tl.tensor) -> tl.tensor:
    """From one token to the next. An approximate exp(gate) would add its error again at every token."""
    return 1 - tl.exp2(-5.0 - head.to(tl.float32))
