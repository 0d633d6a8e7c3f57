"""One chunk of a gated scan: its outputs, and the state after it.

Tiles are [size, tokens], so that eight warps can share every product by rows.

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
def fast_operands(
    q: tl.tensor, k: tl.tensor, exponents: tl.tensor, scale: tl.tensor, REVERSE: tl.constexpr, PRECISION: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Queries and keys, decayed to the middle of the chunk's decay, and their scores."""
    later, earlier = exp_both_ways(exponents)
    keys = operand(k * (later * scale if REVERSE else earlier), PRECISION)
    queries = operand(q * (earlier if REVERSE else later), PRECISION)
    return queries, keys, _masked(product(keys.T, queries, None, PRECISION), REVERSE, PRECISION)


@triton.jit
def fast_step(
    operands: tl.tuple, v: tl.tensor, state: tl.tensor, scale: tl.tensor, REVERSE: tl.constexpr, PRECISION: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The state stands at the middle of the chunk's decay. As [values, keys], it is an operand where it lies."""
    queries, keys, scores = operands
    o = product(v, scores, product(state, queries, None, PRECISION), PRECISION)
    return o if REVERSE else o * scale, product(v, keys.T, state, PRECISION)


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
    """For any gates. The state is [keys, values]."""
    exponents, half_total = centred_exponents(g, PRECISION)
    queries, keys, scores = fast_operands(q, k, exponents, scale, REVERSE, PRECISION)
    # The state's decay as the queries see it, before the keys enter it, and after.
    when_read = exp(half_total)
    before, after = when_read, when_read
    # No else, and no product with v inside: Triton 3.6's ptxas may set a descriptor in one arm and use it in the other.
    if not is_mild(half_total):
        gates = finite(g)
        scores = _masked(exact_scores(q, k, gates, REVERSE, PRECISION) * (scale if REVERSE else 1), REVERSE, PRECISION)
        queries = operand(q * edge_decay(gates, not REVERSE, PRECISION), PRECISION)
        keys = _entering(k, gates, scale, REVERSE, PRECISION)
        when_read = tl.full(when_read.shape, 1, tl.float32)
        before, after = exp(2 * half_total), when_read
    o = product(operand(state * when_read[:, None], PRECISION).T, queries, None, PRECISION)
    o = product(v, scores, o, PRECISION)
    state = product(keys, v.T, state * before[:, None], PRECISION) * after[:, None]
    return o if REVERSE else o * scale, state


@triton.jit
def exact_scores(q: tl.tensor, k: tl.tensor, g: tl.tensor, REVERSE: tl.constexpr, PRECISION: tl.constexpr) -> tl.tensor:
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
    return scores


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
    return product(_entering(k, g, scale, REVERSE, PRECISION), v.T, state * exp(total)[:, None], PRECISION)


@triton.jit
def _entering(
    k: tl.tensor, g: tl.tensor, scale: tl.tensor, REVERSE: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """The keys, decayed to the edge where the state leaves the chunk."""
    decayed = k * edge_decay(g, REVERSE, PRECISION)
    return operand(decayed * scale if REVERSE else decayed, PRECISION)


@triton.jit
def _masked(scores: tl.tensor, REVERSE: tl.constexpr, PRECISION: tl.constexpr) -> tl.tensor:
    key, query = tl.arange(0, scores.shape[0])[:, None], tl.arange(0, scores.shape[0])[None, :]
    return operand(tl.where(key >= query if REVERSE else key <= query, scores, 0.0), PRECISION)
