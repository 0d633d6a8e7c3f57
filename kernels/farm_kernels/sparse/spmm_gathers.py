"""SpMM by rows: each entry fetches one row of a slice of the dense operand."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.sparse.configs import Gather
from farm_kernels.sparse.layout import Layout
from farm_kernels.sparse.slots import count_blocks, load_entries, take_block
from farm_kernels.sparse.strides import with_contiguous_rows


def by_rows(values: torch.Tensor, dense: torch.Tensor, out: torch.Tensor, layout: Layout, config: Gather) -> None:
    dense = with_contiguous_rows(dense)
    batches, rows, width = out.shape
    blocks = count_blocks(layout, config.slots // config.team)
    sharers = min(blocks, config.sharers or blocks)
    spmm_rows[(batches * cdiv(width, config.width) * sharers,)](
        values, dense, out, layout.spans, layout.entry_columns,
        values.stride(0), dense.stride(0), dense.stride(1), rows, layout.long_rows, blocks, sharers, width,
        config.slots, config.team, config.unroll, config.width, num_warps=config.warps, maxnreg=config.registers,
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
    dense_row_stride: tl.tensor,
    rows: tl.tensor,
    long_rows: tl.tensor,
    blocks: tl.tensor,
    sharers: tl.tensor,
    width: tl.constexpr,
    SLOTS: tl.constexpr,
    TEAM: tl.constexpr,
    UNROLL: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """`sharers` programs take one slice of one batch, and its blocks of rows in turn."""
    SLICES: tl.constexpr = (width + WIDTH - 1) // WIDTH
    program = tl.program_id(0)
    batch = (program // SLICES // sharers).to(tl.int64)
    features = program % SLICES * WIDTH + tl.arange(0, WIDTH)[None, :]
    inside = (features < width) | (width % WIDTH == 0)
    values_ptr += batch * values_batch_stride
    dense_ptr += batch * dense_batch_stride + features
    out_ptr += batch * rows * width + features

    for block in range(program // SLICES % sharers, blocks, sharers):
        row, entry, end, step, longest = take_block(spans_ptr, block, rows, long_rows, SLOTS, TEAM, UNROLL)
        total = tl.zeros([SLOTS, WIDTH], tl.float32)
        columns = load_entries(columns_ptr, entry, end, UNROLL, 0)
        for _ in range(0, longest, step):
            fetched: tl.tuple = ()
            for index in tl.static_range(UNROLL):
                source = dense_ptr + columns[index].to(tl.int64) * dense_row_stride
                fetched += (tl.load(source, (index < end - entry) & inside, other=0.0),)
            weights = load_entries(values_ptr, entry, end, UNROLL, 0.0)
            entry += step
            columns = load_entries(columns_ptr, entry, end, UNROLL, 0)  # a step ahead, so that a step waits once
            for index in tl.static_range(UNROLL):
                total += weights[index].to(tl.float32) * fetched[index].to(tl.float32)

        slot = tl.arange(0, SLOTS)[:, None]
        if block < long_rows:
            total = tl.sum(total, 0, keep_dims=True).broadcast_to(SLOTS, WIDTH)
            row = tl.where(slot == 0, row, -1)
        elif TEAM > 1:
            teams = tl.sum(total.reshape(SLOTS // TEAM, TEAM, WIDTH), 1, keep_dims=True)
            total = teams.broadcast_to(SLOTS // TEAM, TEAM, WIDTH).reshape(SLOTS, WIDTH)
        tl.store(out_ptr + row.to(tl.int64) * width, total, (row >= 0) & (slot % TEAM == 0) & inside)
