"""SpMM by rows: each entry fetches one row of a slice of the dense operand."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.replaying import launch
from farm_kernels.sparse.configs import Gather
from farm_kernels.sparse.layout import Layout
from farm_kernels.sparse.slots import count_blocks, load_entries, take_block
from farm_kernels.sparse.strides import with_contiguous_rows


def by_rows(values: torch.Tensor, dense: torch.Tensor, out: torch.Tensor, layout: Layout, config: Gather) -> None:
    dense = with_contiguous_rows(dense)
    batches, rows, width = out.shape
    blocks = count_blocks(layout, config.slots // config.team)
    sharers = min(blocks, config.sharers or blocks)
    launch(
        spmm_rows, (batches * cdiv(width, config.width * config.chunks) * sharers,),
        values, dense, out, layout.spans, layout.entry_columns,
        values.stride(0), dense.stride(0), rows, layout.long_rows, blocks, sharers, width, dense.stride(1),
        config.slots, config.team, config.unroll, config.width, config.chunks,
        num_warps=config.warps, maxnreg=config.registers,
    )  # fmt: skip


@triton.jit(do_not_specialize=["values_batch_stride", "rows", "long_rows", "blocks", "sharers"])
def spmm_rows(
    values_ptr: tl.tensor,
    dense_ptr: tl.tensor,
    out_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    values_batch_stride: tl.tensor,
    dense_batch_stride: tl.tensor,
    rows: tl.tensor,
    long_rows: tl.tensor,
    blocks: tl.tensor,
    sharers: tl.tensor,
    width: tl.constexpr,
    dense_row_stride: tl.constexpr,
    SLOTS: tl.constexpr,
    TEAM: tl.constexpr,
    UNROLL: tl.constexpr,
    WIDTH: tl.constexpr,
    CHUNKS: tl.constexpr,
) -> None:
    """`sharers` programs take one slice of one batch, and its blocks of rows in turn."""
    SLICES: tl.constexpr = (width + CHUNKS * WIDTH - 1) // (CHUNKS * WIDTH)
    program = tl.program_id(0)
    batch = (program // SLICES // sharers).to(tl.int64)
    features = program % SLICES * CHUNKS * WIDTH + tl.arange(0, WIDTH)[None, :]
    inside: tl.tuple = ()
    for chunk in tl.static_range(CHUNKS):
        inside += ((features + chunk * WIDTH < width) | (width % (CHUNKS * WIDTH) == 0),)
    values_ptr += batch * values_batch_stride
    dense_ptr += batch * dense_batch_stride + features
    out_ptr += batch * rows * width + features

    for block in range(program // SLICES % sharers, blocks, sharers):
        row, entry, end, step, longest = take_block(spans_ptr, block, rows, long_rows, SLOTS, TEAM, UNROLL)
        totals = [tl.zeros([SLOTS, WIDTH], tl.float32) for _ in inside]
        columns = load_entries(columns_ptr, entry, end, UNROLL, 0)
        for _ in range(0, longest, step):
            fetched: tl.tuple = ()
            for index in tl.static_range(UNROLL):
                source = dense_ptr + columns[index].to(tl.int64) * dense_row_stride
                for chunk in tl.static_range(CHUNKS):
                    fetched += (tl.load(source + chunk * WIDTH, (index < end - entry) & inside[chunk], other=0.0),)
            weights = load_entries(values_ptr, entry, end, UNROLL, 0.0)
            entry += step
            columns = load_entries(columns_ptr, entry, end, UNROLL, 0)  # a step ahead, so that a step waits once
            totals = _add_weighted(totals, weights, fetched)

        slot = tl.arange(0, SLOTS)[:, None]
        is_stored = (row >= 0) & tl.where(block < long_rows, slot == 0, slot % TEAM == 0)
        for chunk in tl.static_range(CHUNKS):
            total = totals[chunk]
            if block < long_rows:
                total = tl.sum(total, 0, keep_dims=True).broadcast_to(SLOTS, WIDTH)
            elif TEAM > 1:
                teams = tl.sum(total.reshape(SLOTS // TEAM, TEAM, WIDTH), 1, keep_dims=True)
                total = teams.broadcast_to(SLOTS // TEAM, TEAM, WIDTH).reshape(SLOTS, WIDTH)
            tl.store(out_ptr + row.to(tl.int64) * width + chunk * WIDTH, total, is_stored & inside[chunk])


@triton.jit
def _add_weighted(totals: tl.tuple, weights: tl.tuple, fetched: tl.tuple) -> tl.tuple:
    """`fetched` has each weight's chunks in turn."""
    sums: tl.tuple = ()
    for chunk in tl.static_range(len(totals)):
        total = totals[chunk]
        for index in tl.static_range(len(weights)):
            total += weights[index].to(tl.float32) * fetched[index * len(totals) + chunk].to(tl.float32)
        sums += (total,)
    return sums
