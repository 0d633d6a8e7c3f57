"""One program's walk over the chunks of its span, for each kind of decay.

`tensors` is q, k, g, v, the output and the chunks' states, of which only k and v are always there.
`span` is a place as in access.py, then the output's sequence and first token, the number of the span's first chunk,
and the program's first key and value. Each walk takes and returns the state as [keys, values].
"""

import triton
import triton.language as tl

from farm_kernels.linear_attention.access import chunk_at, load_tokens, store_output, store_state
from farm_kernels.linear_attention.decay import centred_exponents, exp, finite
from farm_kernels.linear_attention.gated_steps import fast_operands, fast_step, gated_state_step, gated_step
from farm_kernels.linear_attention.retention_steps import retention_output, retention_state_step, retention_weights


@triton.jit
def walk_retention(
    tensors: tl.tuple,
    span: tl.tuple,
    gate: tl.tensor,
    state: tl.tensor,
    scale: tl.tensor,
    K: tl.constexpr,
    V: tl.constexpr,
    CHUNK: tl.constexpr,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tensor:
    q_source, k_source, _g, v_source, o_target, _states = tensors
    whole, output, _first_chunk, key, value = span
    BK: tl.constexpr = state.shape[0]
    BV: tl.constexpr = state.shape[1]
    weights = retention_weights(gate, scale, CHUNK, REVERSE)
    turned = state.T
    for step in tl.range(tl.cdiv(whole[3], CHUNK), num_stages=STAGES):
        place, _chunk = chunk_at(whole, step, CHUNK, REVERSE)
        k = load_tokens(k_source, place, key, K, CHUNK, BK)
        v = load_tokens(v_source, place, value, V, CHUNK, BV).T
        if q_source is not None:
            q = load_tokens(q_source, place, key, K, CHUNK, BK).T
            o = retention_output(q, k, v, gate, weights, place[3], turned, scale, REVERSE, PRECISION)
        turned = retention_state_step(k, v, gate, place[3], turned, scale, REVERSE, PRECISION)
        if q_source is not None:
            store_output(o_target, output, place, value, V, o)
    return turned.T


@triton.jit
def walk_mildly_gated(
    tensors: tl.tuple,
    span: tl.tuple,
    state: tl.tensor,
    scale: tl.tensor,
    K: tl.constexpr,
    V: tl.constexpr,
    CHUNK: tl.constexpr,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
    STAGES: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Also returns half of each key's strongest decay over a chunk. What it wrote is right only if that is mild."""
    q_source, k_source, g_source, v_source, o_target, states_target = tensors
    whole, output, first_chunk, key, value = span
    BK: tl.constexpr = state.shape[0]
    BV: tl.constexpr = state.shape[1]
    # The second half of a chunk's decay is applied with the first half of the next one's.
    owed, strongest = tl.zeros([BK], tl.float32), tl.zeros([BK], tl.float32)
    turned = state.T
    for step in tl.range(tl.cdiv(whole[3], CHUNK), num_stages=STAGES):
        place, chunk = chunk_at(whole, step, CHUNK, REVERSE)
        if states_target is not None:
            entering = (turned * exp(owed)[None, :]).T
            store_state(states_target, ((first_chunk + chunk) * whole[5] + whole[4], key, value), K, V, entering)
        # Each tile is loaded only when it is needed, or the registers would not last.
        exponents, half_total = centred_exponents(load_tokens(g_source, place, key, K, CHUNK, BK).T, PRECISION)
        k = load_tokens(k_source, place, key, K, CHUNK, BK).T
        q = load_tokens(q_source, place, key, K, CHUNK, BK).T
        operands = fast_operands(q, k, exponents, scale, REVERSE, PRECISION)
        turned *= exp(owed + half_total)[None, :]
        v = load_tokens(v_source, place, value, V, CHUNK, BV).T
        o, turned = fast_step(operands, v, turned, scale, REVERSE, PRECISION)
        owed, strongest = half_total, tl.minimum(strongest, half_total)
        store_output(o_target, output, place, value, V, o)
    return (turned * exp(owed)[None, :]).T, strongest


@triton.jit
def walk_gated(
    tensors: tl.tuple,
    span: tl.tuple,
    state: tl.tensor,
    scale: tl.tensor,
    K: tl.constexpr,
    V: tl.constexpr,
    CHUNK: tl.constexpr,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
    STAGES: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """For any gates. With no q, it also returns each key's decay over the span."""
    q_source, k_source, g_source, v_source, o_target, states_target = tensors
    whole, output, first_chunk, key, value = span
    BK: tl.constexpr = state.shape[0]
    BV: tl.constexpr = state.shape[1]
    span_decay = tl.zeros([BK], tl.float32)
    # Hoisted out of the loop, the exact form's masks would push the fast form's values out of the registers.
    for step in tl.range(tl.cdiv(whole[3], CHUNK), num_stages=STAGES, disable_licm=q_source is not None):
        place, chunk = chunk_at(whole, step, CHUNK, REVERSE)
        if states_target is not None:
            store_state(states_target, ((first_chunk + chunk) * whole[5] + whole[4], key, value), K, V, state)
        k = load_tokens(k_source, place, key, K, CHUNK, BK).T
        v = load_tokens(v_source, place, value, V, CHUNK, BV).T
        if q_source is not None:
            q = load_tokens(q_source, place, key, K, CHUNK, BK).T
            g = load_tokens(g_source, place, key, K, CHUNK, BK).T
            o, state = gated_step(q, k, v, g, state, scale, REVERSE, PRECISION)
            store_output(o_target, output, place, value, V, o)
        else:
            g = finite(load_tokens(g_source, place, key, K, CHUNK, BK).T)
            total = tl.sum(g.to(tl.float32), 1)
            span_decay += total
            state = gated_state_step(k, v, g, total, state, scale, REVERSE, PRECISION)
    return state, span_decay
