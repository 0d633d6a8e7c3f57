"""SDDMM with each entry fetching its own row of b.

A few lanes take one entry, and read its rows in chunks of a cache line. So a dot product is summed mostly within
threads, and ends in three shuffles that serve four entries.
"""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.primitives import rounded_product
from farm_kernels.replaying import launch
from farm_kernels.sparse.configs import Gather
from farm_kernels.sparse.layout import Layout
from farm_kernels.sparse.slots import count_blocks, load_entries, take_block
from farm_kernels.sparse.strides import with_contiguous_rows

_CHUNKS = tl.constexpr(8)  # that are in flight at once


def by_rows(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, layout: Layout, config: Gather) -> None:
    a, b = with_contiguous_rows(a), with_contiguous_rows(b)
    batches, rows, depth = a.shape
    blocks = count_blocks(layout, config.slots // config.team)
    launch(
        sddmm_rows, (batches * blocks,),
        a, b, out, layout.spans, layout.entry_columns, *a.stride()[:2], *b.stride()[:2],
        layout.entries, rows, layout.long_rows, blocks, depth,
        config.slots, config.team, config.unroll, config.width, num_warps=config.warps, maxnreg=config.registers,
    )  # fmt: skip


def by_entries(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, layout: Layout, config: Gather) -> None:
    a, b = with_contiguous_rows(a), with_contiguous_rows(b)
    batches, _, depth = a.shape
    launch(
        sddmm_entries, (batches * cdiv(layout.entries, config.slots),),
        a, b, out, layout.entry_rows, layout.entry_columns, *a.stride()[:2], *b.stride()[:2],
        layout.entries, depth, config.slots, config.width, num_warps=config.warps, maxnreg=config.registers,
    )  # fmt: skip


@triton.jit(do_not_specialize=["entries", "rows", "long_rows", "blocks"])
def sddmm_rows(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    out_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    a_batch_stride: tl.tensor,
    a_row_stride: tl.tensor,
    b_batch_stride: tl.tensor,
    b_row_stride: tl.tensor,
    entries: tl.tensor,
    rows: tl.tensor,
    long_rows: tl.tensor,
    blocks: tl.tensor,
    depth: tl.constexpr,
    SLOTS: tl.constexpr,
    TEAM: tl.constexpr,
    UNROLL: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    batch = (tl.program_id(0) // blocks).to(tl.int64)
    row, entry, end, step, longest = take_block(
        spans_ptr, tl.program_id(0) % blocks, rows, long_rows, SLOTS, TEAM, UNROLL
    )
    a_row = a_ptr + batch * a_batch_stride + row.to(tl.int64) * a_row_stride
    b_ptr += batch * b_batch_stride
    out_ptr += batch * entries
    # A column for each of a slot's lanes, or the results would reach their stores through shared memory.
    lane = tl.arange(0, WIDTH * a_ptr.dtype.element_ty.primitive_bitwidth // 128)[None, :]
    columns = load_entries(columns_ptr, entry, end, UNROLL, 0)
    a_head = _load_chunks(a_row, entry < end, 0, depth, WIDTH)
    for _ in range(0, longest, step):
        following = load_entries(columns_ptr, entry + step, end, UNROLL, 0)
        b_rows: tl.tuple = ()
        b_heads: tl.tuple = ()
        for index in tl.static_range(UNROLL):
            b_rows += (b_ptr + columns[index].to(tl.int64) * b_row_stride,)
            b_heads += (_load_chunks(b_rows[index], index < end - entry, 0, depth, WIDTH),)
        for index in tl.static_range(UNROLL):
            dot = _dot(a_head, b_heads[index], a_row, b_rows[index], index < end - entry, depth, WIDTH)
            tl.store(out_ptr + entry + index + lane, dot, (lane == 0) & (index < end - entry))
        entry += step
        columns = following


@triton.jit(do_not_specialize=["entries"])
def sddmm_entries(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    a_batch_stride: tl.tensor,
    a_row_stride: tl.tensor,
    b_batch_stride: tl.tensor,
    b_row_stride: tl.tensor,
    entries: tl.tensor,
    depth: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    blocks = tl.cdiv(entries, SLOTS)
    batch = (tl.program_id(0) // blocks).to(tl.int64)
    entry = tl.program_id(0) % blocks * SLOTS + tl.arange(0, SLOTS)[:, None]
    # Slots past the end repeat the last entry, which spares every load its mask.
    read = tl.minimum(entry, entries - 1)
    a_row = a_ptr + batch * a_batch_stride + tl.load(rows_ptr + read).to(tl.int64) * a_row_stride
    b_row = b_ptr + batch * b_batch_stride + tl.load(columns_ptr + read).to(tl.int64) * b_row_stride
    live = tl.full([SLOTS, 1], True, tl.int1)
    a_head, b_head = _load_chunks(a_row, live, 0, depth, WIDTH), _load_chunks(b_row, live, 0, depth, WIDTH)
    dot = _dot(a_head, b_head, a_row, b_row, live, depth, WIDTH)
    tl.store(out_ptr + batch * entries + entry, dot, entry < entries)


@triton.jit
def _dot(
    a_head: tl.tuple,
    b_head: tl.tuple,
    a_row: tl.tensor,
    b_row: tl.tensor,
    live: tl.tensor,
    depth: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """A head is the first chunks of a row, which is all of any but a very long one."""
    total = _multiply(a_head, b_head)
    if depth > _CHUNKS * WIDTH:
        for start in range(_CHUNKS * WIDTH, depth, _CHUNKS * WIDTH):
            a_chunks = _load_chunks(a_row, live, start, depth, WIDTH)
            total += _multiply(a_chunks, _load_chunks(b_row, live, start, depth, WIDTH))
    return tl.sum(total, 1, keep_dims=True)


@triton.jit
def _load_chunks(
    row: tl.tensor, live: tl.tensor, start: tl.tensor, depth: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tuple:
    chunks: tl.tuple = ()
    for index in tl.static_range(_CHUNKS):
        if index * WIDTH < depth:
            features = start + index * WIDTH + tl.arange(0, WIDTH)[None, :]
            chunks += (tl.load(row + features, live & (features < depth), other=0.0),)
    return chunks


@triton.jit
def _multiply(a_chunks: tl.tuple, b_chunks: tl.tuple) -> tl.tensor:
    if len(a_chunks) == 1:
        total = rounded_product(a_chunks[0], b_chunks[0])
    else:
        total = a_chunks[0].to(tl.float32) * b_chunks[0].to(tl.float32)
        for index in tl.static_range(1, len(a_chunks)):
            total += a_chunks[index].to(tl.float32) * b_chunks[index].to(tl.float32)
    return total
