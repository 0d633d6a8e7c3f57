"""The scan for wide heads. A program holds several tiles of the state side by side, as [values, keys].

Its operands come from wide_operands.py, so a step is little but products. With no `chunk_decays_ptr`, the decay is
retention's. REVERSE and `scale` are as in gated_steps.py.
"""

import triton
import triton.language as tl

from farm_kernels.linear_attention.access import chunk_at, load_state, load_tokens, store_output, store_state
from farm_kernels.linear_attention.decay import exp, retention_gate
from farm_kernels.linear_attention.retention_steps import retention_edge_decay
from farm_kernels.linear_attention.sequences import UNSPECIALISED, share_of_program
from farm_kernels.linear_attention.tiles import product


@triton.jit(do_not_specialize=[*UNSPECIALISED, "batch"])
def wide_scan(
    q_source: tl.tensor,
    k_source: tl.tensor,
    chunk_decays_ptr: tl.tensor,
    scores_source: tl.tensor,
    v_source: tl.tensor,
    o_target: tl.tensor,
    states_target: tl.tensor,
    initial_ptr: tl.tensor,
    final_ptr: tl.tensor,
    decays_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    sequences: tl.tensor,
    length: tl.tensor,
    span: tl.tensor,
    batch: tl.tensor,
    scale: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    CHUNK: tl.constexpr,
    BK: tl.constexpr,
    BV: tl.constexpr,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
    STAGES: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    own_span, program = share_of_program(bounds_ptr, sequences, length, span, batch, H, K, V, CHUNK, TILES * BK, BV)
    whole, output, first_chunk, key, value = own_span
    tokens, head = whole[3], whole[4]
    gate, scale = retention_gate(head), tl.cast(scale, tl.float32)

    state: tl.tuple = ()
    for index in tl.static_range(TILES):
        if initial_ptr is None:
            state += (tl.zeros([BV, BK], tl.float32),)
        else:
            state += (load_state(initial_ptr, (program, key + index * BK, value), K, V, BK, BV).T,)
    o, span_decay = tl.zeros([BV, CHUNK], tl.float32), tl.full([BK], 1, tl.float32)
    one = (length >= 0).to(tl.float32)

    # A step takes one tile. Whole chunks would leave room for only two stages, and then no load overlaps a product.
    for step in tl.range(tl.cdiv(tokens, CHUNK) * TILES, num_stages=STAGES):
        place, chunk = chunk_at(whole, step // TILES, CHUNK, REVERSE)
        number, first = (first_chunk + chunk) * H + head, key + step % TILES * BK
        is_last = step % TILES == TILES - 1
        if states_target is not None:
            store_state(states_target, (number, first, value), K, V, state[0].T)
        v = load_tokens(v_source, place, value, V, CHUNK, BV).T
        if q_source is not None:
            o = product(state[0], load_tokens(q_source, place, first, K, CHUNK, BK).T, o, PRECISION)
            if chunk_decays_ptr is None:
                o *= tl.where(is_last, retention_edge_decay(gate, place[3], scale, CHUNK, not REVERSE), 1.0)
            # The scores count once. For the other tiles, a load past their edge gives zeros.
            column = tl.where(is_last & (key == 0), 0, CHUNK)
            scores = load_tokens(scores_source, place, column, CHUNK, CHUNK, CHUNK)
            o = product(v, scores if REVERSE else scores.T, o, PRECISION)
            finished, o = o.to(v.dtype), tl.where(is_last, 0.0, o)
            if is_last:
                store_output(o_target, output, place, value, V, finished)
        if chunk_decays_ptr is None:
            decay = tl.zeros([BK], tl.float32) + exp(gate * place[3])
            v *= retention_edge_decay(gate, place[3], scale, CHUNK, REVERSE)
        else:
            keys = first + tl.arange(0, BK)
            decay = tl.load(chunk_decays_ptr + number * K + keys, keys < K, other=0.0)
        k = load_tokens(k_source, place, first, K, CHUNK, BK)
        state = _rotated(state, product(v, k, state[0] * decay[None, :], PRECISION), one)
        span_decay *= decay

    if final_ptr is not None:
        for index in tl.static_range(TILES):
            store_state(final_ptr, (program, key + index * BK, value), K, V, state[index].T)
    if decays_ptr is not None:
        tl.static_assert(TILES == 1)
        own = key + tl.arange(0, BK)
        tl.store(decays_ptr + program.to(tl.int64) * K + own, tl.log(span_decay), (own < K) & (value == 0))


@triton.jit
def _rotated(tiles: tl.tuple, last: tl.tensor, one: tl.tensor) -> tl.tuple:
    """Registers cannot be indexed by a variable.

    Triton will not pipeline a loop that hands a tile on untouched. And it would not wait for a product that is only
    handed on, but refill the registers that it reads.
    """
    rest: tl.tuple = ()
    for index in tl.static_range(1, len(tiles)):
        rest += (tiles[index] * one,)
    rest += (last * one if len(tiles) > 1 else last,)
    return rest
