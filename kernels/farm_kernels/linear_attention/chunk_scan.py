"""The chunk by chunk scan, with one tile of the state on chip, and the kernel that carries states over spans."""

import triton
import triton.language as tl

from farm_kernels.linear_attention.access import finish_stores, load_state, load_tokens, store_state
from farm_kernels.linear_attention.decay import is_mild, retention_gate
from farm_kernels.linear_attention.sequences import UNSPECIALISED, extent, first_slot, share_of_program
from farm_kernels.linear_attention.spans import walk_gated, walk_mildly_gated, walk_retention


@triton.jit(do_not_specialize=[*UNSPECIALISED, "batch"])
def chunk_scan(
    q_source: tl.tensor,
    k_source: tl.tensor,
    g_source: tl.tensor,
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
    TRIES_FAST: tl.constexpr,
) -> None:
    own_span, program = share_of_program(bounds_ptr, sequences, length, span, batch, H, K, V, CHUNK, BK, BV)
    whole, _output, _first_chunk, key, value = own_span
    tokens, head = whole[3], whole[4]
    own_state = (program, key, value)
    tensors = (q_source, k_source, g_source, v_source, o_target, states_target)
    scale = tl.cast(scale, tl.float32)

    # A branch in each chunk would cost the fast form its registers. So unless the first chunk rules it out, it is
    # tried on the whole span. If some chunk then turns out too strong for it, the span is walked again.
    is_done = False
    if g_source is not None and q_source is not None and TRIES_FAST:
        first_gates = load_tokens(g_source, whole, key, K, CHUNK, BK)
        is_done = is_mild(tl.sum(first_gates.to(tl.float32), 0) / 2)
        if is_done:
            tried = _initial_state(initial_ptr, own_state, K, V, BK, BV)
            tried, strongest = walk_mildly_gated(
                tensors, own_span, tried, scale, K, V, CHUNK, REVERSE, PRECISION, STAGES
            )
            if final_ptr is not None:
                store_state(final_ptr, own_state, K, V, tried)
            is_done = is_mild(strongest)
            if not is_done:
                finish_stores(o_target)
    if not is_done:
        state = _initial_state(initial_ptr, own_state, K, V, BK, BV)
        if g_source is None:
            gate = retention_gate(head)
            state = walk_retention(tensors, own_span, gate, state, scale, K, V, CHUNK, REVERSE, PRECISION, STAGES)
            span_decay = tl.zeros([BK], tl.float32) + gate * tokens
        else:
            state, span_decay = walk_gated(tensors, own_span, state, scale, K, V, CHUNK, REVERSE, PRECISION, STAGES)
        if final_ptr is not None:
            store_state(final_ptr, own_state, K, V, state)
        if decays_ptr is not None:
            keys = key + tl.arange(0, BK)
            tl.store(decays_ptr + program.to(tl.int64) * K + keys, span_decay, (keys < K) & (value == 0))


@triton.jit
def _initial_state(
    pointer: tl.tensor, place: tl.tuple, K: tl.constexpr, V: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr
) -> tl.tensor:
    state = tl.zeros([BK, BV], tl.float32)
    if pointer is not None:
        state += load_state(pointer, place, K, V, BK, BV)
    return state


@triton.jit(do_not_specialize=UNSPECIALISED)
def carry_over_spans(
    states_ptr: tl.tensor,
    decays_ptr: tl.tensor,
    initial_ptr: tl.tensor,
    final_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    sequences: tl.tensor,
    length: tl.tensor,
    span: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    BLOCK: tl.constexpr,
    REVERSE: tl.constexpr,
) -> None:
    """Replaces what each span adds to the state by the state on entering it."""
    block, program = tl.program_id(0) % tl.cdiv(K * V, BLOCK), tl.program_id(0) // tl.cdiv(K * V, BLOCK)
    head, sequence = program % H, program // H
    begin, tokens = extent(bounds_ptr, length, sequence)
    first = first_slot(bounds_ptr, length, sequence, begin, span)
    elements = block * BLOCK + tl.arange(0, BLOCK)
    inside = elements < K * V
    state = tl.zeros([BLOCK], tl.float32)
    if initial_ptr is not None:
        state += tl.load(initial_ptr + program.to(tl.int64) * K * V + elements, inside)
    spans = tl.cdiv(tokens, span)
    for step in range(spans):
        at = (first + (spans - 1 - step if REVERSE else step)) * H + head
        added = tl.load(states_ptr + at * K * V + elements, inside)
        decay = tl.exp(tl.load(decays_ptr + at * K + elements // V, inside))
        tl.store(states_ptr + at * K * V + elements, state, inside)
        state = state * decay + added
    if final_ptr is not None:
        tl.store(final_ptr + program.to(tl.int64) * K * V + elements, state, inside)
