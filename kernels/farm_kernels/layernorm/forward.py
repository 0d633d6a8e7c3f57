"""One read and one write of x.

A row's statistics are its first element, its mean less that element, and 1/σ. Measuring from the first
element keeps a spread of 1 exact around a mean of 40,000, where an fp32 mean would round.
"""

import math

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv, launcher
from farm_kernels.layernorm.tiles import (
    STREAMED_BLOCK,
    WIDEST_RESIDENT_ROW,
    as_rows,
    head_and_tail,
    load_offset_tile,
    load_parameter,
)
from farm_kernels.replaying import launch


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
        head, tail = head_and_tail(width)
        tile_rows, warps, preload = _config(head + tail, x.element_size())
        launch(
            layer_norm_forward, (cdiv(rows, tile_rows),), *arguments, tile_rows, head, tail, preload, num_warps=warps
        )
    return y, statistics


def _config(columns: int, element_bytes: int) -> tuple[int, int, bool]:
    """Rows in a tile, warps, and whether to load weight and bias first, which hides latency but costs registers."""
    if columns <= 512:
        return 1024 // columns, 2, True
    return 1, 4 if columns <= 2048 else 8, element_bytes == 4 and columns <= 8192


@triton.jit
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
    HEAD: tl.constexpr,
    TAIL: tl.constexpr,
    PRELOAD: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < rows
    x_rows = x_ptr + row * x_stride
    origin = tl.load(x_rows, live, other=0.0).to(tl.float32)
    head_columns = tl.arange(0, HEAD)[None, :]
    if PRELOAD:
        weight, bias = _load_affine(weight_ptr, bias_ptr, head_columns.broadcast_to(ROWS, HEAD), width)
    head = load_offset_tile(x_rows, live, head_columns, width, origin)
    if TAIL:
        tail_columns = HEAD + tl.arange(0, TAIL)[None, :]
        tail = load_offset_tile(x_rows, live, tail_columns, width, origin)

    total = tl.sum(head, 1, keep_dims=True)
    if TAIL:
        total += tl.sum(tail, 1, keep_dims=True)
    mean = total / width
    head = tl.where(head_columns < width, head - mean, 0.0)
    squares = tl.sum(head * head, 1, keep_dims=True)
    if TAIL:
        tail = tl.where(tail_columns < width, tail - mean, 0.0)
        squares += tl.sum(tail * tail, 1, keep_dims=True)
    rstd = tl.rsqrt(squares / width + eps)

    if not PRELOAD:
        weight, bias = _load_affine(weight_ptr, bias_ptr, head_columns.broadcast_to(ROWS, HEAD), width)
    tl.store(y_ptr + row * width + head_columns, head * rstd * weight + bias, live & (head_columns < width))
    if TAIL:
        weight, bias = _load_affine(weight_ptr, bias_ptr, tail_columns.broadcast_to(ROWS, TAIL), width)
        tl.store(y_ptr + row * width + tail_columns, tail * rstd * weight + bias, live & (tail_columns < width))
    _store_statistics(statistics_ptr, row, live, origin, mean, rstd)


@triton.jit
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
