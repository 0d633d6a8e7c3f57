"""One chunk of a gated scan: its outputs, and the state after it.

Tiles are [size, tokens] and the state is [keys, values], so that eight warps can share every product by rows.

In REVERSE the state flows from later chunks to earlier ones and each token attends to those after it, which is
how gradients flow. `scale` then multiplies what enters the state, where forward it multiplies the outputs.
"""

import triton
import triton.language as tl

from farm_kernels.linear_attention.decay import (
    centred_exponents,
    edge_decay,
    exp,
    exp_both_ways,
    finite,
    is_mild,
    level_decay,
    level_pairs,
)
from farm_kernels.linear_attention.tiles import operand, product


@triton.jit
def gated_step(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    g: tl.tensor,
    state: tl.tensor,
    scale: tl.tensor,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    exponents, half_total = centred_exponents(g, PRECISION)
    if is_mild(half_total):
        o, state = _fast_step(q, k, v, exponents, half_total, state, scale, REVERSE, PRECISION)
    else:
        o, state = _exact_step(q, k, v, finite(g), 2 * half_total, state, scale, REVERSE, PRECISION)
    return o if REVERSE else o * scale, state


@triton.jit
def _fast_step(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    exponents: tl.tensor,
    half_total: tl.tensor,
    state: tl.tensor,
    scale: tl.tensor,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    later, earlier = exp_both_ways(exponents)
    k = operand(k * (later * scale if REVERSE else earlier), PRECISION)
    q = operand(q * (earlier if REVERSE else later), PRECISION)
    half_decay = exp(half_total)[:, None]
    scores = tl.where(_attends(q.shape[1], REVERSE), product(k.T, q, None, PRECISION), 0.0)
    scores = operand(scores, PRECISION)
    state *= half_decay
    o = product(v, scores, product(operand(state, PRECISION).T, q, None, PRECISION), PRECISION)
    return o, product(k, v.T, state, PRECISION) * half_decay


@triton.jit
def _exact_step(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    g: tl.tensor,
    total: tl.tensor,
    state: tl.tensor,
    scale: tl.tensor,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    CHUNK: tl.constexpr = q.shape[1]
    scores = product(k.T, q, None, PRECISION)  # only its diagonal is kept
    half = 1
    while half < CHUNK:
        decay = level_decay(g, half, PRECISION)
        # At one level a token is either the query or the key of its pairs, so one tile holds both.
        is_query = ((tl.arange(0, CHUNK)[None, :] & half) == 0) == REVERSE
        own = operand(tl.where(is_query, q, k) * decay, PRECISION)
        scores = tl.where(level_pairs(half, CHUNK), product(own.T, own, None, PRECISION), scores)
        half *= 2
    scores = operand(tl.where(_attends(CHUNK, REVERSE), scores * scale if REVERSE else scores, 0.0), PRECISION)
    o = product(operand(state, PRECISION).T, q * edge_decay(g, not REVERSE, PRECISION), None, PRECISION)
    o = product(v, scores, o, PRECISION)
    return o, gated_state_step(k, v, g, total, state, scale, REVERSE, PRECISION)


@triton.jit
def gated_state_step(
    k: tl.tensor,
    v: tl.tensor,
    g: tl.tensor,
    total: tl.tensor,
    state: tl.tensor,
    scale: tl.tensor,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    decayed = k * edge_decay(g, REVERSE, PRECISION)
    entering = operand(decayed * scale if REVERSE else decayed, PRECISION)
    return product(entering, v.T, state * exp(total)[:, None], PRECISION)


@triton.jit
def _attends(CHUNK: tl.constexpr, REVERSE: tl.constexpr) -> tl.tensor:
    """At [key's token, query's token]."""
    token = tl.arange(0, CHUNK)
    return token[:, None] >= token[None, :] if REVERSE else token[:, None] <= token[None, :]
