"""Attention over tiles, as flash attention does it. A program has some rows of a strip, and walks the strip's tiles.

Scores are in units of log 2. The backward kernel serves both sides: its own rows are the queries or the keys.
"""

import triton
import triton.language as tl

from farm_kernels.primitives import LOG2_E
from farm_kernels.sparse.attending.access import LOWEST, load_rows, start_of, store_rows
from farm_kernels.sparse.tilings import tiling

SIDE = tl.constexpr(tiling.SIDE)


@triton.jit(do_not_specialize=["heads", "strips"])
def attention_tiles(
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
    strips_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    strips: tl.tensor,
    HEIGHT: tl.constexpr,
    HAS_MASKED: tl.constexpr,
    HAS_FULL: tl.constexpr,
    IS_RAGGED: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    sequence, strip_ptr, in_strip = _place(strips_ptr, strips, HEIGHT, ROWS)
    row = (tl.load(strip_ptr) + in_strip).to(tl.int64)
    is_inside = row[:, None] < rows
    q = load_rows(start_of(q_ptr, sequence, heads, (q_batch, q_head)) + row[:, None] * Q_ROW, is_inside, K, BK)
    k_ptr = start_of(k_ptr, sequence, heads, (k_batch, k_head))
    v_ptr = start_of(v_ptr, sequence, heads, (v_batch, v_head))
    scale *= LOG2_E
    o, most, total = tl.zeros([ROWS, BV], tl.float32), tl.full([ROWS], LOWEST, tl.float32), tl.zeros([ROWS], tl.float32)

    for IS_FULL in tl.static_range(0 if HAS_MASKED else 1, 2 if HAS_FULL else 1):
        first, end = _steps(strip_ptr, IS_FULL, STEP)
        column = _column(columns_ptr, first, STEP)
        for step in range(first, end):
            is_there = (column + tl.arange(0, STEP) < others)[:, None] if IS_RAGGED and not IS_FULL else None
            k = load_rows(_rows_at(k_ptr, column, K_ROW, STEP), is_there, K, BK)
            v = load_rows(_rows_at(v_ptr, column, V_ROW, STEP), is_there, V, BV)
            scores = tl.dot(q, tl.trans(k), input_precision=PRECISION)
            if not IS_FULL:
                scores = tl.where(_is_stored(bits_ptr, step, in_strip, HEIGHT, STEP), scores, -float("inf"))
            new_most = tl.maximum(most, tl.max(scores, 1) * scale)
            weights, kept = tl.exp2(scores * scale - new_most[:, None]), tl.exp2(most - new_most)
            most, total = new_most, total * kept + tl.sum(weights, 1)
            o = tl.dot(weights.to(v.dtype), v, o * kept[:, None], input_precision=PRECISION)
            column = _column(columns_ptr, step + 1, STEP)

    at = sequence.to(tl.int64) * rows + row
    total = tl.where(total == 0, 1.0, total)
    store_rows(o_ptr + at[:, None] * V, is_inside, o * (1 / total)[:, None], V)
    tl.store(lse_ptr + at, most + tl.log2(total), row < rows)


@triton.jit(do_not_specialize=["heads", "strips"])
def attention_tile_gradients(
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
    strips_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    strips: tl.tensor,
    HEIGHT: tl.constexpr,
    HAS_MASKED: tl.constexpr,
    HAS_FULL: tl.constexpr,
    IS_RAGGED: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A query's values are its upstream gradient. With no dv the rows are queries, and it also stores their delta."""
    sequence, strip_ptr, in_strip = _place(strips_ptr, strips, HEIGHT, ROWS)
    row = (tl.load(strip_ptr) + in_strip).to(tl.int64)
    at, is_inside = sequence.to(tl.int64) * rows + row, row[:, None] < rows
    own_ptr = start_of(own_ptr, sequence, heads, (own_batch, own_head))
    own_values_ptr = start_of(own_values_ptr, sequence, heads, (own_values_batch, own_values_head))
    other_ptr = start_of(other_ptr, sequence, heads, (other_batch, other_head))
    other_values_ptr = start_of(other_values_ptr, sequence, heads, (other_values_batch, other_values_head))
    own = load_rows(own_ptr + row[:, None] * OWN_ROW, is_inside, K, BK)
    own_values = load_rows(own_values_ptr + row[:, None] * OWN_VALUES_ROW, is_inside, V, BV)
    if dv_ptr is None:
        o = load_rows(o_ptr + at[:, None] * V, is_inside, V, BV)
        own_delta = tl.sum(o.to(tl.float32) * own_values.to(tl.float32), 1)
        tl.store(delta_ptr + at, own_delta, row < rows)
        own_lse = tl.load(lse_ptr + at, row < rows, other=0.0)
    else:
        lse_ptr += sequence.to(tl.int64) * others
        delta_ptr += sequence.to(tl.int64) * others
    gradient, dv = tl.zeros([ROWS, BK], tl.float32), tl.zeros([ROWS, BV], tl.float32)

    for IS_FULL in tl.static_range(0 if HAS_MASKED else 1, 2 if HAS_FULL else 1):
        first, end = _steps(strip_ptr, IS_FULL, STEP)
        column = _column(columns_ptr, first, STEP)
        for step in range(first, end):
            columns = tl.multiple_of(column, STEP) + tl.arange(0, STEP)
            is_there = (columns < others)[:, None] if IS_RAGGED and not IS_FULL else None
            other = load_rows(_rows_at(other_ptr, column, OTHER_ROW, STEP), is_there, K, BK)
            other_values = load_rows(_rows_at(other_values_ptr, column, OTHER_VALUES_ROW, STEP), is_there, V, BV)
            if dv_ptr is None:
                lse, delta = own_lse[:, None], own_delta[:, None]
            else:
                lse = _of_queries(lse_ptr, columns, others, IS_RAGGED and not IS_FULL)
                delta = _of_queries(delta_ptr, columns, others, IS_RAGGED and not IS_FULL)
            weights = tl.exp2(tl.dot(own, tl.trans(other), input_precision=PRECISION) * (scale * LOG2_E) - lse)
            if not IS_FULL:
                weights = tl.where(_is_stored(bits_ptr, step, in_strip, HEIGHT, STEP), weights, 0.0)
            if dv_ptr is not None:
                dv = tl.dot(weights.to(own.dtype), other_values, dv, input_precision=PRECISION)
            d_scores = weights * (tl.dot(own_values, tl.trans(other_values), input_precision=PRECISION) - delta)
            gradient = tl.dot(d_scores.to(own.dtype), other, gradient, input_precision=PRECISION)
            column = _column(columns_ptr, step + 1, STEP)

    store_rows(gradient_ptr + at[:, None] * K, is_inside, gradient * scale, K)
    if dv_ptr is not None:
        store_rows(dv_ptr + at[:, None] * V, is_inside, dv, V)


@triton.jit
def _place(strips_ptr: tl.tensor, strips: tl.tensor, HEIGHT: tl.constexpr, ROWS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The program's sequence, its strip's line of the table, and its rows within the strip."""
    strip, part = tl.program_id(0) // (HEIGHT // ROWS), tl.program_id(0) % (HEIGHT // ROWS)
    return strip // strips, strips_ptr + 5 * (strip % strips), part * ROWS + tl.arange(0, ROWS)


@triton.jit
def _steps(strip_ptr: tl.tensor, IS_FULL: tl.constexpr, STEP: tl.constexpr) -> tuple[tl.tensor, ...]:
    return tl.load(strip_ptr + 1 + 2 * IS_FULL) * (SIDE // STEP), tl.load(strip_ptr + 2 + 2 * IS_FULL) * (SIDE // STEP)


@triton.jit
def _column(columns_ptr: tl.tensor, step: tl.tensor, STEP: tl.constexpr) -> tl.tensor:
    """Loops read it a step ahead, so that the pipeline need not spend a stage on it."""
    step = tl.cast(step, tl.int32)
    return tl.load(columns_ptr + step // (SIDE // STEP)) + step % (SIDE // STEP) * STEP


@triton.jit
def _rows_at(ptr: tl.tensor, first: tl.tensor, STRIDE: tl.constexpr, COUNT: tl.constexpr) -> tl.tensor:
    rows = tl.arange(0, COUNT)[:, None]
    return ptr + first.to(tl.int64) * STRIDE + (rows if STRIDE * COUNT < 2**31 else rows.to(tl.int64)) * STRIDE


@triton.jit
def _of_queries(ptr: tl.tensor, columns: tl.tensor, count: tl.tensor, IS_RAGGED: tl.constexpr) -> tl.tensor:
    return (tl.load(ptr + columns, columns < count, other=0.0) if IS_RAGGED else tl.load(ptr + columns))[None, :]


@triton.jit
def _is_stored(
    bits_ptr: tl.tensor, step: tl.tensor, in_strip: tl.tensor, HEIGHT: tl.constexpr, STEP: tl.constexpr
) -> tl.tensor:
    cell = tl.arange(0, STEP)[None, :]
    bits_ptr += (tl.cast(step, tl.int64) * STEP // 32) * HEIGHT + in_strip
    if STEP == SIDE:
        word = tl.where(cell < 32, tl.load(bits_ptr)[:, None], tl.load(bits_ptr + HEIGHT)[:, None])
    else:
        word = (tl.load(bits_ptr) >> step * STEP % 32)[:, None]
    return (word & (1 << cell % 32)) != 0
