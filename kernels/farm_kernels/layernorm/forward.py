"""One read and one write of x.

A row's statistics are its first element, its mean less that element, and 1/σ. Measuring from the first
element keeps a spread of 1 exact around a mean of 40,000, where an fp32 mean would round.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from farm_kernels.launching import Card, card_of, cdiv, launcher
from farm_kernels.layernorm.tiles import (
    STREAMED_BLOCK,
    WIDEST_RESIDENT_ROW,
    as_rows,
    load_offset_tile,
    load_parameter,
    most_threads_to_a_row,
    threads_to_a_row,
)
from farm_kernels.replaying import launch

_VECTOR_BYTES = 16
_MOST_VECTORS = 6  # to a thread; with more, too few programs fit on a multiprocessor
_MOST_VECTORS_OF_WIDE_ROWS = 8  # with more, a row of fp32 is quicker on twice the threads
_FEWEST_THREADS = 64  # in a program


class Config(NamedTuple):
    rows: int
    chunk: int
    warps: int
    preloads: bool  # weight and bias come with x, which hides their latency but costs registers


def _empty_outputs(
    x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, eps: float, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    return x.new_empty(x.shape, dtype=dtype), x.new_empty((math.prod(x.shape[:-1]), 3), dtype=torch.float32)


@launcher("layer_norm_forward", _empty_outputs)
def forward(
    x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, eps: float, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    y, statistics = _empty_outputs(x, weight, bias, eps, dtype)
    if x.numel() == 0:
        return y, statistics
    x = as_rows(x)
    rows, width = x.shape
    weight, bias = (None if one is None else one.contiguous() for one in (weight, bias))
    arguments = (x, weight, bias, y, statistics, x.stride(0), rows, width, eps)
    if width > WIDEST_RESIDENT_ROW:
        launch(layer_norm_forward_streamed, (rows,), *arguments, STREAMED_BLOCK, num_warps=16)
    else:
        config = config_for(rows, width, x.element_size(), card_of(x.device))
        launch(
            layer_norm_forward,
            (cdiv(rows, config.rows),),
            *(*arguments, config.rows, config.chunk, config.preloads),
            num_warps=config.warps,
        )
    return y, statistics


def config_for(rows: int, width: int, element_bytes: int, card: Card) -> Config:
    vector = _VECTOR_BYTES // element_bytes
    vectors, are_few = cdiv(width, vector), rows <= 2 * card.multiprocessors  # so the time is that of one row
    threads = most_threads_to_a_row(vectors) if are_few else threads_to_a_row(vectors, _MOST_VECTORS)
    if vectors > _MOST_VECTORS_OF_WIDE_ROWS * threads:
        threads *= 2
    tile_rows = max(1, _FEWEST_THREADS // threads)
    is_short = are_few or (rows <= 16 * card.multiprocessors and threads <= 128)  # so latency counts most
    preloads = width <= (8192 if is_short or element_bytes == 4 else 512)
    return Config(tile_rows, threads * vector, tile_rows * threads // 32, preloads)


@triton.jit(do_not_specialize=["rows"])
def layer_norm_forward(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    y_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    x_stride: tl.tensor,
    rows: tl.tensor,
    width: tl.constexpr,
    eps: tl.tensor,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
    PRELOAD: tl.constexpr,
) -> None:
    CHUNKS: tl.constexpr = (width + CHUNK - 1) // CHUNK
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < rows
    # Rows past the end read the last one again, so that loads need no mask for them.
    x_rows = x_ptr + tl.minimum(row, rows - 1) * x_stride
    origin = tl.load(x_rows).to(tl.float32)
    columns = tl.arange(0, CHUNK)[None, :].broadcast_to(ROWS, CHUNK)
    chunks: tl.tuple = ()
    affines: tl.tuple = ()
    for index in tl.static_range(CHUNKS):
        chunks += (load_offset_tile(x_rows, True, index * CHUNK + columns, width, origin),)
        if PRELOAD:
            affines += (_load_affine(weight_ptr, bias_ptr, index * CHUNK + columns, width),)

    total = chunks[0]
    for index in tl.static_range(1, CHUNKS):
        total += chunks[index]
    mean = tl.sum(total, 1, keep_dims=True) / width
    centred: tl.tuple = ()
    squares = tl.zeros([ROWS, CHUNK], tl.float32)
    for index in tl.static_range(CHUNKS):
        centred += (tl.where(index * CHUNK + columns < width, chunks[index] - mean, 0.0),)
        squares += centred[index] * centred[index]
    rstd = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / width + eps)

    for index in tl.static_range(CHUNKS):
        own = index * CHUNK + columns
        weight, bias = affines[index] if PRELOAD else _load_affine(weight_ptr, bias_ptr, own, width)
        tl.store(y_ptr + row * width + own, centred[index] * rstd * weight + bias, live & (own < width))
    _store_statistics(statistics_ptr, row, live, origin, mean, rstd)


@triton.jit(do_not_specialize=["rows"])
def layer_norm_forward_streamed(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    y_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    x_stride: tl.tensor,
    rows: tl.tensor,
    width: tl.constexpr,
    eps: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    live = row < rows
    x_row = x_ptr + row * x_stride
    origin = tl.load(x_row).to(tl.float32)
    block = tl.arange(0, BLOCK)

    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        total += load_offset_tile(x_row, live, start + block, width, origin)
    mean = tl.sum(total) / width
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        centred = load_offset_tile(x_row, live, start + block, width, origin) - mean
        squares += tl.where(start + block < width, centred * centred, 0.0)
    rstd = tl.rsqrt(tl.sum(squares) / width + eps)

    for start in range(0, width, BLOCK):
        centred = load_offset_tile(x_row, live, start + block, width, origin) - mean
        weight, bias = _load_affine(weight_ptr, bias_ptr, start + block, width)
        tl.store(y_ptr + row * width + start + block, centred * rstd * weight + bias, start + block < width)
    _store_statistics(statistics_ptr, row, live, origin, mean, rstd)


@triton.jit
def _load_affine(
    weight_ptr: tl.tensor, bias_ptr: tl.tensor, columns: tl.tensor, width: tl.constexpr
) -> tuple[tl.tensor, ...]:
    return load_parameter(weight_ptr, columns, width, 1.0), load_parameter(bias_ptr, columns, width, 0.0)


@triton.jit
def _store_statistics(
    statistics_ptr: tl.tensor, row: tl.tensor, live: tl.tensor, origin: tl.tensor, mean: tl.tensor, rstd: tl.tensor
) -> None:
    tl.store(statistics_ptr + 3 * row, origin, live)
    tl.store(statistics_ptr + 3 * row + 1, mean, live)
    tl.store(statistics_ptr + 3 * row + 2, rstd, live)
