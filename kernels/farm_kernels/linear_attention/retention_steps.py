"""One chunk of a retention scan. REVERSE and `scale` are as in gated_steps.py.

k is [tokens, keys], the other tiles are [size, tokens], and the state is [values, keys].
"""

import triton
import triton.language as tl

from farm_kernels.linear_attention.decay import exp
from farm_kernels.linear_attention.tiles import product


@triton.jit
def retention_weights(gate: tl.tensor, scale: tl.tensor, CHUNK: tl.constexpr, REVERSE: tl.constexpr) -> tl.tensor:
    token = tl.arange(0, CHUNK)
    distance = token[:, None] - token[None, :] if REVERSE else token[None, :] - token[:, None]
    return tl.where(distance >= 0, scale * exp(gate * distance), 0.0)


@triton.jit
def retention_output(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    gate: tl.tensor,
    weights: tl.tensor,
    tokens: tl.tensor,
    state: tl.tensor,
    scale: tl.tensor,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    scores = product(k, q, None, PRECISION) * weights
    decay = retention_edge_decay(gate, tokens, scale, k.shape[0], not REVERSE)
    return product(v, scores, product(state, q, None, PRECISION) * decay, PRECISION)


@triton.jit
def retention_state_step(
    k: tl.tensor,
    v: tl.tensor,
    gate: tl.tensor,
    tokens: tl.tensor,
    state: tl.tensor,
    scale: tl.tensor,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    decay = retention_edge_decay(gate, tokens, scale, k.shape[0], REVERSE)
    return product(v * decay, k, state * exp(gate * tokens), PRECISION)


@triton.jit
def retention_edge_decay(
    gate: tl.tensor, tokens: tl.tensor, scale: tl.tensor, CHUNK: tl.constexpr, FROM_START: tl.constexpr
) -> tl.tensor:
    token = tl.arange(0, CHUNK)[None, :]
    return scale * exp(gate * (token + 1)) if FROM_START else exp(gate * (tokens - 1 - token))
