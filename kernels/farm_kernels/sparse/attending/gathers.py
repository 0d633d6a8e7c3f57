"""Attention over scattered entries. A few lanes have one row, and fetch a key and a value for each of its entries.

With ADDS, the tiles' kernel has run, and these add to what it stored.
"""

import triton
import triton.language as tl

from farm_kernels.primitives import LOG2_E, rounded_product
from farm_kernels.sparse.attending.access import LOWEST, load_rows, start_of, store_rows
from farm_kernels.sparse.slots import load_entries, take_block


@triton.jit(do_not_specialize=["heads", "rows", "others", "spans"])
def attention_gathers(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    o_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    q_batch: tl.tensor,
    q_head: tl.tensor,
    Q_ROW: tl.constexpr,
    k_batch: tl.tensor,
    k_head: tl.tensor,
    K_ROW: tl.constexpr,
    v_batch: tl.tensor,
    v_head: tl.tensor,
    V_ROW: tl.constexpr,
    heads: tl.tensor,
    rows: tl.tensor,
    others: tl.tensor,
    scale: tl.tensor,
    K: tl.constexpr,
    V: tl.constexpr,
    BK: tl.constexpr,
    BV: tl.constexpr,
    spans_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    spans: tl.tensor,
    ADDS: tl.constexpr,
    SLOTS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    sequence, row, entry, end, longest = _place(spans_ptr, spans, SLOTS, UNROLL)
    at, is_inside = sequence.to(tl.int64) * rows + row, row >= 0
    q = load_rows(start_of(q_ptr, sequence, heads, (q_batch, q_head)) + row * Q_ROW, is_inside, K, BK).to(tl.float32)
    k_ptr = start_of(k_ptr, sequence, heads, (k_batch, k_head))
    v_ptr = start_of(v_ptr, sequence, heads, (v_batch, v_head))
    if ADDS:
        o = load_rows(o_ptr + at * V, is_inside, V, BV).to(tl.float32)
        most = tl.load(lse_ptr + at, is_inside, other=LOWEST)
    else:
        o, most = tl.zeros([SLOTS, BV], tl.float32), tl.full([SLOTS, 1], LOWEST, tl.float32)
    total = tl.where(most == LOWEST, 0.0, 1.0)

    columns = load_entries(columns_ptr, entry, end, UNROLL, 0)
    for _ in range(0, longest, UNROLL):
        keys = _fetch(k_ptr, columns, end - entry, K_ROW, K, BK)
        values = _fetch(v_ptr, columns, end - entry, V_ROW, V, BV)
        columns = load_entries(columns_ptr, entry + UNROLL, end, UNROLL, 0)  # a step ahead, so that a step waits once
        scores: tl.tuple = ()
        new_most = most
        for index in tl.static_range(UNROLL):
            scores += (tl.where(index < end - entry, _dots(q, keys[index]) * (scale * LOG2_E), -float("inf")),)
            new_most = tl.maximum(new_most, scores[index])
        kept = tl.exp2(most - new_most)
        o, most, total = o * kept, new_most, total * kept
        for index in tl.static_range(UNROLL):
            weight = tl.exp2(scores[index] - most)
            o, total = o + weight * values[index].to(tl.float32), total + weight
        entry += UNROLL

    total = tl.where(total == 0, 1.0, total)
    if ADDS:
        tl.debug_barrier()  # another warp may have read what this one stores
    store_rows(o_ptr + at * V, is_inside, o * (1 / total), V)
    tl.store(lse_ptr + at, most + tl.log2(total), is_inside)


@triton.jit(do_not_specialize=["heads", "rows", "others", "spans"])
def attention_gathered_gradients(
    own_ptr: tl.tensor,
    own_values_ptr: tl.tensor,
    other_ptr: tl.tensor,
    other_values_ptr: tl.tensor,
    o_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    delta_ptr: tl.tensor,
    gradient_ptr: tl.tensor,
    dv_ptr: tl.tensor,
    own_batch: tl.tensor,
    own_head: tl.tensor,
    OWN_ROW: tl.constexpr,
    own_values_batch: tl.tensor,
    own_values_head: tl.tensor,
    OWN_VALUES_ROW: tl.constexpr,
    other_batch: tl.tensor,
    other_head: tl.tensor,
    OTHER_ROW: tl.constexpr,
    other_values_batch: tl.tensor,
    other_values_head: tl.tensor,
    OTHER_VALUES_ROW: tl.constexpr,
    heads: tl.tensor,
    rows: tl.tensor,
    others: tl.tensor,
    scale: tl.tensor,
    K: tl.constexpr,
    V: tl.constexpr,
    BK: tl.constexpr,
    BV: tl.constexpr,
    spans_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    spans: tl.tensor,
    ADDS: tl.constexpr,
    SLOTS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Its operands are those of `attention_tile_gradients`."""
    sequence, row, entry, end, longest = _place(spans_ptr, spans, SLOTS, UNROLL)
    at, is_inside = sequence.to(tl.int64) * rows + row, row >= 0
    own_ptr = start_of(own_ptr, sequence, heads, (own_batch, own_head))
    own_values_ptr = start_of(own_values_ptr, sequence, heads, (own_values_batch, own_values_head))
    other_ptr = start_of(other_ptr, sequence, heads, (other_batch, other_head))
    other_values_ptr = start_of(other_values_ptr, sequence, heads, (other_values_batch, other_values_head))
    own = load_rows(own_ptr + row * OWN_ROW, is_inside, K, BK).to(tl.float32)
    own_values = load_rows(own_values_ptr + row * OWN_VALUES_ROW, is_inside, V, BV).to(tl.float32)
    if dv_ptr is None:
        own_lse = tl.load(lse_ptr + at, is_inside, other=0.0)
        own_delta = _dots(own_values, load_rows(o_ptr + at * V, is_inside, V, BV))
        if not ADDS:
            tl.store(delta_ptr + at, own_delta, is_inside)
    else:
        lse_ptr += sequence.to(tl.int64) * others
        delta_ptr += sequence.to(tl.int64) * others
    gradient, dv = tl.zeros([SLOTS, BK], tl.float32), tl.zeros([SLOTS, BV], tl.float32)

    columns = load_entries(columns_ptr, entry, end, UNROLL, 0)
    for _ in range(0, longest, UNROLL):
        fetched = _fetch(other_ptr, columns, end - entry, OTHER_ROW, K, BK)
        values = _fetch(other_values_ptr, columns, end - entry, OTHER_VALUES_ROW, V, BV)
        if dv_ptr is None:
            lses, deltas = [own_lse for _ in columns], [own_delta for _ in columns]
        else:
            lses, deltas = [tl.load(lse_ptr + one) for one in columns], [tl.load(delta_ptr + one) for one in columns]
        columns = load_entries(columns_ptr, entry + UNROLL, end, UNROLL, 0)
        for index in tl.static_range(UNROLL):
            is_stored = index < end - entry
            weight = tl.where(is_stored, tl.exp2(_dots(own, fetched[index]) * (scale * LOG2_E) - lses[index]), 0.0)
            d_score = tl.where(is_stored, weight * (_dots(own_values, values[index]) - deltas[index]), 0.0)
            gradient += d_score * fetched[index].to(tl.float32)
            if dv_ptr is not None:
                dv += weight * values[index].to(tl.float32)
        entry += UNROLL

    _finish(gradient_ptr + at * K, is_inside, gradient * scale, K, ADDS)
    if dv_ptr is not None:
        _finish(dv_ptr + at * V, is_inside, dv, V, ADDS)


@triton.jit
def _place(spans_ptr: tl.tensor, spans: tl.tensor, SLOTS: tl.constexpr, UNROLL: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The program's sequence; each slot's row (or -1), first entry and end; and the length of the longest row."""
    blocks = tl.cdiv(spans, SLOTS)
    row, entry, end, _, longest = take_block(spans_ptr, tl.program_id(0) % blocks, spans, 0, SLOTS, 1, UNROLL)
    return tl.program_id(0) // blocks, row.to(tl.int64), entry, end, longest


@triton.jit
def _fetch(
    ptr: tl.tensor, columns: tl.tuple, left: tl.tensor, STRIDE: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    fetched: tl.tuple = ()
    for index in tl.static_range(len(columns)):
        fetched += (load_rows(ptr + columns[index].to(tl.int64) * STRIDE, index < left, SIZE, BLOCK),)
    return fetched


@triton.jit
def _dots(rows: tl.tensor, others: tl.tensor) -> tl.tensor:
    return tl.sum(rounded_product(rows, others), 1, keep_dims=True)


@triton.jit
def _finish(ptr: tl.tensor, is_inside: tl.tensor, sums: tl.tensor, SIZE: tl.constexpr, ADDS: tl.constexpr) -> None:
    if ADDS:
        sums += load_rows(ptr, is_inside, SIZE, sums.shape[1])
        tl.debug_barrier()
    store_rows(ptr, is_inside, sums, SIZE)
