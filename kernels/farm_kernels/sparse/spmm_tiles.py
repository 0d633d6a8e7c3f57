"""SpMM on tensor cores: the values of each tile that has entries are spread out among zeros, and multiplied whole."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.replaying import launch
from farm_kernels.sparse.configs import Product
from farm_kernels.sparse.layout import Layout, runs_of
from farm_kernels.sparse.products import is_spoilt, multiply_add
from farm_kernels.sparse.runs import RUN, along_rows, locate
from farm_kernels.sparse.strides import with_a_contiguous_axis

_ADDED_ROWS = 8
_REDONE_ROWS = tl.constexpr(16)


def by_tiles(values: torch.Tensor, dense: torch.Tensor, out: torch.Tensor, layout: Layout, config: Product) -> None:
    dense = with_a_contiguous_axis(dense)
    batches, rows, width = out.shape
    height, pieces, cuts = layout.tile_rows, layout.pieces.shape[0], layout.cuts.shape[0]
    slices = cdiv(width, config.columns)
    partial = out.new_empty((batches, layout.partial_sums, height, width), dtype=torch.float32) if cuts else None
    launch(
        spmm_tiles, (batches * pieces * slices,),
        values, dense, out, partial, layout.pieces, layout.corners, runs_of(layout), values.stride(0), *dense.stride(),
        pieces, layout.partial_sums, rows, layout.columns, width,
        height, layout.tile_columns, config.columns, config.split, config.stages, num_warps=config.warps,
    )  # fmt: skip
    if cuts:
        launch(
            spmm_add_pieces,
            (batches * cuts * (height // _ADDED_ROWS) * slices,),
            partial,
            out,
            layout.cuts,
            cuts,
            layout.partial_sums,
            rows,
            width,
            height,
            _ADDED_ROWS,
            config.columns,
        )


@triton.jit(do_not_specialize=["values_batch_stride", "pieces", "partial_sums"])
def spmm_tiles(
    values_ptr: tl.tensor,
    dense_ptr: tl.tensor,
    out_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    pieces_ptr: tl.tensor,
    corners_ptr: tl.tensor,
    runs_ptr: tl.tensor,
    values_batch_stride: tl.tensor,
    dense_batch_stride: tl.tensor,
    dense_row_stride: tl.tensor,
    dense_feature_stride: tl.tensor,
    pieces: tl.tensor,
    partial_sums: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,
    SPLIT: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    RUNS: tl.constexpr = COLUMNS // RUN
    slices = tl.cdiv(width, WIDTH)
    batch = (tl.program_id(0) // slices // pieces).to(tl.int64)
    piece_ptr = pieces_ptr + 4 * (tl.program_id(0) // slices % pieces)
    first_row, first_tile, end_tile = tl.load(piece_ptr), tl.load(piece_ptr + 1), tl.load(piece_ptr + 2)
    features = (tl.program_id(0) % slices * WIDTH + tl.arange(0, WIDTH))[None, :]
    row, cell = tl.arange(0, ROWS)[:, None], tl.arange(0, RUN)
    values_ptr += batch * values_batch_stride
    dense_ptr += batch * dense_batch_stride + features.to(tl.int64) * dense_feature_stride
    corners_ptr += 2 * first_tile.to(tl.int64) + 1
    runs_ptr += first_tile.to(tl.int64) * (ROWS * RUNS)
    steps = (end_tile - first_tile) * RUNS

    total = tl.zeros([ROWS, WIDTH], tl.float32)
    for step in tl.range(steps, num_stages=STAGES):
        first_column, runs = _load_step(corners_ptr, runs_ptr, step, row, ROWS, RUNS)
        entry, is_stored = locate(runs, cell[None, :])
        weights = tl.load(along_rows(values_ptr, entry), is_stored, other=0.0)
        column = first_column + cell[:, None]
        inside = (column < columns) & (features < width)
        dense = tl.load(dense_ptr + column.to(tl.int64) * dense_row_stride, inside, other=0.0)
        total = multiply_add(weights, dense, total, SPLIT)

    out_ptr += (batch * rows + first_row) * width + features
    partial_sum = tl.load(piece_ptr + 3)
    if partial_ptr is not None:
        partial_ptr += (batch * partial_sums + partial_sum) * ROWS * width + features
    if not is_spoilt(total):
        _store(out_ptr, partial_ptr, partial_sum, total, row, rows - first_row, features < width, width)
    else:
        # Cells that are not stored have counted as zeros, and zero times NaN or infinity is NaN. So the sum is taken
        # again over stored cells alone, a few rows at a time so as to need no more registers than the product.
        for first in range(0, ROWS, _REDONE_ROWS):
            few = first + tl.arange(0, _REDONE_ROWS)[:, None]
            redone = tl.zeros((few + features).shape, tl.float32)
            for step in range(steps):
                one_column, few_runs = _load_step(corners_ptr, runs_ptr, step, few, ROWS, RUNS)
                for one_cell in tl.range(RUN, loop_unroll_factor=2):
                    one_entry, is_one = locate(few_runs, one_cell)
                    source = dense_ptr + (one_column + one_cell).to(tl.int64) * dense_row_stride
                    fetched = tl.load(source, is_one & (features < width), other=0.0).to(tl.float32)
                    redone += tl.load(values_ptr + one_entry, is_one, other=0.0).to(tl.float32) * fetched
            _store(out_ptr, partial_ptr, partial_sum, redone, few, rows - first_row, features < width, width)


@triton.jit
def _store(
    out_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    partial_sum: tl.tensor,
    total: tl.tensor,
    row: tl.tensor,
    rows: tl.tensor,
    inside: tl.tensor,
    width: tl.tensor,
) -> None:
    if partial_ptr is not None:
        tl.store(partial_ptr + row.to(tl.int64) * width, total, inside & (partial_sum >= 0))
    tl.store(out_ptr + row.to(tl.int64) * width, total, inside & (row < rows) & (partial_sum < 0))


@triton.jit
def _load_step(
    corners_ptr: tl.tensor, runs_ptr: tl.tensor, step: tl.tensor, row: tl.tensor, ROWS: tl.constexpr, RUNS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The first column of a step, and each row's run."""
    tile, run = tl.cast(step // RUNS, tl.int64), tl.cast(step, tl.int32) % RUNS
    first_column = tl.multiple_of(tl.load(corners_ptr + 2 * tile) + run * RUN, RUN)
    return first_column, tl.load(runs_ptr + row * RUNS + (tile * (ROWS * RUNS) + run))


@triton.jit(do_not_specialize=["cuts", "partial_sums"])
def spmm_add_pieces(
    partial_ptr: tl.tensor,
    out_ptr: tl.tensor,
    cuts_ptr: tl.tensor,
    cuts: tl.tensor,
    partial_sums: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    HEIGHT: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    slices = tl.cdiv(width, WIDTH)
    features = tl.program_id(0) % slices * WIDTH + tl.arange(0, WIDTH)[None, :]
    band = tl.program_id(0) // slices
    row = band % (HEIGHT // ROWS) * ROWS + tl.arange(0, ROWS)[:, None]
    strip = band // (HEIGHT // ROWS)
    batch, cut_ptr = (strip // cuts).to(tl.int64), cuts_ptr + 3 * (strip % cuts)
    total = tl.zeros([ROWS, WIDTH], tl.float32)
    for partial_sum in tl.range(tl.load(cut_ptr + 1), tl.load(cut_ptr + 2), loop_unroll_factor=4):
        source = partial_ptr + ((batch * partial_sums + partial_sum) * HEIGHT + row) * width + features
        total += tl.load(source, features < width, other=0.0)
    row += tl.load(cut_ptr)
    tl.store(out_ptr + (batch * rows + row) * width + features, total, (row < rows) & (features < width))
