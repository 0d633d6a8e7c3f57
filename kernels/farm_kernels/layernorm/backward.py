"""One persistent pass over x and dy, then a small sum.

Each program keeps its share of dw and db in registers, in fp32, so there are no locks or atomics,
and the same bits come out every time.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from farm_kernels.launching import Card, card_of, cdiv, launcher
from farm_kernels.layernorm.tiles import (
    STREAMED_BLOCK,
    WIDEST_RESIDENT_ROW,
    as_rows,
    load_offset_tile,
    load_parameter,
    load_tile,
    threads_to_a_row,
)
from farm_kernels.replaying import launch

_VECTOR = 8  # elements, in any dtype, since each takes five registers or more
_MOST_VECTORS = 3  # to a thread
_FEWEST_THREADS = 128  # in a program
_RESIDENT_WARPS = 8
_WIDEST_HELD_WEIGHT = 8192  # a wider one does not fit in registers too


class Config(NamedTuple):
    rows: int
    chunk: int
    chunks: int
    warps: int
    resident: int  # programs on a multiprocessor


def _empty_outputs(
    dy: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor | None,
    statistics: torch.Tensor,
    dw_dtype: torch.dtype | None,
    db_dtype: torch.dtype | None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    dw, db = (x.new_empty(x.shape[-1] if dtype else 0, dtype=dtype) for dtype in (dw_dtype, db_dtype))
    return x.new_empty(x.shape), dw, db


@launcher("layer_norm_backward", _empty_outputs)
def backward(
    dy: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor | None,
    statistics: torch.Tensor,
    dw_dtype: torch.dtype | None,
    db_dtype: torch.dtype | None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns dx, dw and db. One of the last two whose dtype is None is not wanted, and comes back empty."""
    dx, dw, db = _empty_outputs(dy, x, weight, statistics, dw_dtype, db_dtype)
    if x.numel() == 0:
        return dx, dw.zero_(), db.zero_()
    x, dy, card = as_rows(x), as_rows(dy), card_of(x.device)
    weight = None if weight is None else weight.contiguous()
    rows, width = x.shape
    inputs = (x, dy, weight, statistics, x.stride(0), dy.stride(0), rows, width)

    is_streamed = width > WIDEST_RESIDENT_ROW
    config = config_for(STREAMED_BLOCK if is_streamed else width)
    tile_rows, resident, block = config.rows, config.resident, config.chunks * config.chunk
    hold_weight = block <= _WIDEST_HELD_WEIGHT
    loaded = [x, dy] if hold_weight or weight is None else [x, dy, weight]
    stages = _stages(resident * tile_rows * block * sum(one.element_size() for one in loaded), card)
    blocks = cdiv(width, block)
    programs = min(cdiv(rows, tile_rows), max(1, resident * card.multiprocessors // blocks))
    means = x.new_empty((rows, 2), dtype=torch.float32) if is_streamed else None
    partial = x.new_empty((programs, 2, width), dtype=torch.float32) if dw_dtype or db_dtype else None
    # On Hopper a kernel may be set up while the one before it drains, which saves a microsecond each.
    early = card.is_hopper_or_later

    if is_streamed:
        launch(layer_norm_row_means, (rows,), *inputs, means, block, num_warps=16)
    launch(
        layer_norm_backward,
        (blocks, programs),
        *(*inputs, means, dx, partial, tile_rows, config.chunk, config.chunks, stages, hold_weight, early),
        num_warps=config.warps,
        launch_pdl=early,
        enable_fp_fusion=width > 1,  # a row of one has no gradient, and a fused product would leave its rounding
    )
    if partial is not None:
        sums = (dw if dw_dtype else None, db if db_dtype else None)
        # The wider the rows, the fewer programs share a column.
        at_once, columns = (16, 512) if is_streamed else (512, 8) if width <= 2048 else (256, 32)
        launch(
            layer_norm_sum_partials,
            (cdiv(width, columns), 2),
            *(partial, *sums, programs, width, at_once, columns, early),
            num_warps=8,
            launch_pdl=early,
        )
    return dx, dw, db


def config_for(columns: int) -> Config:
    vectors = cdiv(columns, _VECTOR)
    threads = threads_to_a_row(vectors, _MOST_VECTORS)
    tile_rows = max(1, _FEWEST_THREADS // threads)
    warps = tile_rows * threads // 32
    return Config(tile_rows, threads * _VECTOR, cdiv(vectors, threads), warps, _RESIDENT_WARPS // warps)


def _stages(bytes_per_stage: int, card: Card) -> int:
    """With few programs, it is loading ahead through shared memory that keeps the memory busy."""
    room = min(card.shared_memory_bytes - 32 * 1024, 150 * 1024)
    return min(4, 1 + room // bytes_per_stage)


@triton.jit(do_not_specialize=["rows"])
def layer_norm_backward(
    x_ptr: tl.tensor,
    dy_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    x_stride: tl.tensor,
    dy_stride: tl.tensor,
    rows: tl.tensor,
    width: tl.constexpr,
    means_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
    CHUNKS: tl.constexpr,
    STAGES: tl.constexpr,
    HOLD_WEIGHT: tl.constexpr,
    LAUNCHED_EARLY: tl.constexpr,
) -> None:
    """With `means_ptr`, a program sees one block of each row, and the rows' means come from there."""
    if LAUNCHED_EARLY:
        gdc_wait()
        gdc_launch_dependents()
    program = tl.program_id(1)
    first = 0 if means_ptr is None else tl.program_id(0) * CHUNKS * CHUNK
    in_chunk = first + tl.arange(0, CHUNK)[None, :]
    weights: tl.tuple = ()
    sums: tl.tuple = ()  # of dw and db
    for index in tl.static_range(CHUNKS):
        if HOLD_WEIGHT:
            weights += (load_parameter(weight_ptr, index * CHUNK + in_chunk.broadcast_to(ROWS, CHUNK), width, 1.0),)
        sums += ((tl.zeros([ROWS, CHUNK], tl.float32), tl.zeros([ROWS, CHUNK], tl.float32)),)

    tiles = tl.cdiv(rows, ROWS)
    for step in tl.range(program, tiles, tl.num_programs(1), num_stages=STAGES):
        # Last rows first: the kernel that ran before has left those in the L2 cache.
        row = tl.cast(tiles - 1 - step, tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
        live = row < rows
        origin, mean, rstd = _load_statistics(statistics_ptr, row, live)
        slopes, levels = tl.zeros([ROWS, CHUNK], tl.float32), tl.zeros([ROWS, CHUNK], tl.float32)
        chunks: tl.tuple = ()
        new_sums: tl.tuple = ()
        for index in tl.static_range(CHUNKS):
            columns = index * CHUNK + in_chunk
            normal = (load_offset_tile(x_ptr + row * x_stride, live, columns, width, origin) - mean) * rstd
            dy = load_tile(dy_ptr + row * dy_stride, live, columns, width)
            new_sums += ((sums[index][0] + dy * normal, sums[index][1] + dy),)
            dy *= weights[index] if HOLD_WEIGHT else load_parameter(weight_ptr, columns, width, 1.0)
            slopes, levels = slopes + dy * normal, levels + dy
            chunks += ((normal, dy),)
        sums = new_sums

        if means_ptr is None:
            slope, level = _row_sums(slopes, levels)
            slope, level = slope / width, level / width
        else:
            slope, level = tl.load(means_ptr + 2 * row, live), tl.load(means_ptr + 2 * row + 1, live)
        for index in tl.static_range(CHUNKS):
            columns = index * CHUNK + in_chunk
            normal, dy = chunks[index]
            tl.store(dx_ptr + row * width + columns, (dy - normal * slope - level) * rstd, live & (columns < width))

    if partial_ptr is not None:
        own_partial = partial_ptr + program.to(tl.int64) * 2 * width
        for index in tl.static_range(CHUNKS):
            _store_partial(own_partial, index * CHUNK + in_chunk, width, sums[index][0], sums[index][1])


@triton.jit(do_not_specialize=["rows"])
def layer_norm_row_means(
    x_ptr: tl.tensor,
    dy_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    x_stride: tl.tensor,
    dy_stride: tl.tensor,
    rows: tl.tensor,
    width: tl.constexpr,
    means_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    live = row < rows
    origin, mean, rstd = _load_statistics(statistics_ptr, row, live)
    slope = tl.zeros([BLOCK], tl.float32)
    level = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        dy = load_tile(dy_ptr + row * dy_stride, live, columns, width) * load_parameter(weight_ptr, columns, width, 1.0)
        slope += dy * ((load_offset_tile(x_ptr + row * x_stride, live, columns, width, origin) - mean) * rstd)
        level += dy
    tl.store(means_ptr + 2 * row, tl.sum(slope) / width)
    tl.store(means_ptr + 2 * row + 1, tl.sum(level) / width)


@triton.jit(do_not_specialize=["programs"])
def layer_norm_sum_partials(
    partial_ptr: tl.tensor,
    dw_ptr: tl.tensor,
    db_ptr: tl.tensor,
    programs: tl.tensor,
    width: tl.constexpr,
    PROGRAMS: tl.constexpr,
    COLUMNS: tl.constexpr,
    LAUNCHED_EARLY: tl.constexpr,
) -> None:
    if LAUNCHED_EARLY:
        gdc_wait()
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    which = tl.program_id(1)
    total = tl.zeros([PROGRAMS, COLUMNS], tl.float32)
    for start in range(0, programs, PROGRAMS):
        program = start + tl.arange(0, PROGRAMS)[:, None].to(tl.int64)
        total += load_tile(partial_ptr + (2 * program + which) * width, program < programs, columns[None, :], width)
    summed = tl.sum(total, 0)
    if dw_ptr is not None:
        tl.store(dw_ptr + columns, summed, (columns < width) & (which == 0))
    if db_ptr is not None:
        tl.store(db_ptr + columns, summed, (columns < width) & (which == 1))


@triton.jit
def _load_statistics(statistics_ptr: tl.tensor, row: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, ...]:
    origin = tl.load(statistics_ptr + 3 * row, live, other=0.0)
    mean = tl.load(statistics_ptr + 3 * row + 1, live, other=0.0)
    return origin, mean, tl.load(statistics_ptr + 3 * row + 2, live, other=0.0)


@triton.jit
def _row_sums(first: tl.tensor, second: tl.tensor) -> tuple[tl.tensor, ...]:
    """Both in one exchange between warps."""
    return tl.split(tl.sum(tl.join(first, second), 1, keep_dims=True))


@triton.jit
def _store_partial(pointer: tl.tensor, columns: tl.tensor, width: tl.constexpr, dw: tl.tensor, db: tl.tensor) -> None:
    tl.store(pointer + columns, _column_sums(dw), columns < width)
    tl.store(pointer + width + columns, _column_sums(db), columns < width)


@triton.jit
def _column_sums(tile: tl.tensor) -> tl.tensor:
    """A split first moves each column into one thread. `tl.sum` across warps takes microseconds, in bank conflicts."""
    COLUMNS: tl.constexpr = tile.shape[1]
    for _ in tl.static_range(tile.shape[0].value.bit_length() - 1):
        even, odd = tl.split(tile.reshape(tile.shape[0] // 2, 2, COLUMNS).permute(0, 2, 1))
        tile = even + odd
    return tile
