"""The gradients of both pre-activations, as the epilogue of dy W3, and the gradients of the biases.

Each row of tiles leaves its own fp32 column sums, which one small kernel adds up. So there are no atomics,
and the same bits come out every time.
"""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import card_of, cdiv, launcher
from farm_kernels.replaying import launch
from farm_kernels.swiglu.casting import own_dtype_product
from farm_kernels.swiglu.configs import backward_config
from farm_kernels.swiglu.product import engine_loads, launch_product, multiply, patch_at

_DY_ROWS, _DY_COLUMNS = 128, 128
_SUM_ROWS, _SUM_COLUMNS = 128, 32


def _empty_outputs(
    dy: torch.Tensor, w3: torch.Tensor, slopes: torch.Tensor, sums_dtype: torch.dtype | None, overwrites: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    sums = dy.new_empty(slopes.shape[1] + dy.shape[1] if sums_dtype else 0, dtype=sums_dtype)
    return slopes if overwrites else slopes.new_empty(slopes.shape), sums


@launcher("swiglu_hidden_backward", _empty_outputs)
def preactivation_gradients(
    dy: torch.Tensor, w3: torch.Tensor, slopes: torch.Tensor, sums_dtype: torch.dtype | None, overwrites: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns [da, db] as [rows, 2H], in `slopes` itself if it `overwrites`, and [db1, db2, db3] as one vector.

    With no `sums_dtype` the vector is empty.
    """
    dy, w3, slopes = dy.contiguous(), w3.contiguous(), slopes.contiguous()
    gradients, sums = _empty_outputs(dy, w3, slopes, sums_dtype, overwrites)
    (rows, outputs), width = dy.shape, w3.shape[1]
    if dy.numel() == 0:
        return gradients.zero_(), sums.zero_()
    by_engine = engine_loads(dy, [w3], width)
    config = backward_config(rows, width, dy.dtype, by_engine, sums_dtype is not None, card_of(dy.device))
    bands = cdiv(rows, config.rows)
    partial = dy.new_empty((bands, 2 * width), dtype=torch.float32) if sums_dtype else None
    if sums_dtype:  # first, while dy may still be in the L2 cache
        dy_partial = dy.new_empty((cdiv(rows, _DY_ROWS), outputs), dtype=torch.float32)
        programs = len(dy_partial) * cdiv(outputs, _DY_COLUMNS)
        launch(swiglu_sum_dy, (programs,), dy, dy_partial, rows, outputs, _DY_ROWS, _DY_COLUMNS, num_warps=8)
    if width and config.fused:
        launch_product(swiglu_backward, config, by_engine, dy, w3, None, slopes, gradients, partial)
    elif width:
        launch(
            swiglu_backward_unfused,
            (bands * cdiv(width, config.columns),),
            *(own_dtype_product(dy, w3), rows, slopes, gradients, partial, width, config.rows, config.columns),
            num_warps=config.warps,
        )
    if sums_dtype:
        launch(
            swiglu_sum_partials,
            (cdiv(2 * width, _SUM_COLUMNS) + cdiv(outputs, _SUM_COLUMNS),),
            *(partial, bands, dy_partial, len(dy_partial), sums, width, outputs, _SUM_ROWS, _SUM_COLUMNS),
        )
    return gradients, sums


@triton.jit(do_not_specialize=["rows", "first_tile", "end_tile", "first_cut_tile"])
def swiglu_backward(
    dy: tl.tensor,
    w3: tl.tensor,
    narrow_w3: tl.tensor,
    band_stride: tl.tensor,
    rows: tl.tensor,
    first_tile: tl.tensor,
    end_tile: tl.tensor,
    first_cut_tile: tl.tensor,
    slopes_ptr: tl.tensor,
    gradients_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    T: tl.constexpr,
) -> None:
    context = (slopes_ptr, gradients_ptr, partial_ptr, rows)
    share = (first_tile, end_tile, first_cut_tile)
    multiply(dy, w3, narrow_w3, band_stride, rows, share, context, _fetch_slopes, _apply_slopes, T)


@triton.jit(do_not_specialize=["rows"])
def swiglu_backward_unfused(
    dhidden_ptr: tl.tensor,
    rows: tl.tensor,
    slopes_ptr: tl.tensor,
    gradients_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    H: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    context = (slopes_ptr, gradients_ptr, partial_ptr, rows)
    patch = _own_patch(rows, H, ROWS, COLUMNS)
    row, down, across, inside = patch
    dhidden = tl.load(dhidden_ptr + row * H + (down * H + across), inside, other=0.0)
    _apply_slopes(context, patch, (dhidden,), _fetch_slopes(context, patch, H), H)


@triton.jit
def _fetch_slopes(context: tl.tuple, patch: tl.tuple, H: tl.constexpr) -> tuple[tl.tensor, ...]:
    row, down, across, inside = patch
    pointers = context[0] + row * (2 * H) + (down * (2 * H) + across)
    return tl.load(pointers, inside, other=0.0), tl.load(pointers + H, inside, other=0.0)


@triton.jit
def _apply_slopes(context: tl.tuple, patch: tl.tuple, products: tl.tuple, slopes: tl.tuple, H: tl.constexpr) -> None:
    _, gradients_ptr, partial_ptr, rows = context
    row, down, across, inside = patch
    dhidden = products[0].to(tl.float32)
    pointers = gradients_ptr + row * (2 * H) + (down * (2 * H) + across)
    for band in tl.static_range(2):  # one at a time, for want of registers
        gradient = dhidden * slopes[band].to(tl.float32)
        tl.store(pointers + band * H, gradient, inside)
        if partial_ptr is not None:
            own_partial = partial_ptr + row // down.shape[0] * (2 * H) + band * H
            tl.store(own_partial + across, tl.sum(gradient, 0, keep_dims=True), (across < H) & (row < rows))


@triton.jit(do_not_specialize=["rows"])
def swiglu_sum_dy(
    dy_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    rows: tl.tensor,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, down, across, inside = _own_patch(rows, OUTPUTS, ROWS, COLUMNS)
    dy = tl.load(dy_ptr + (row + down) * OUTPUTS + across, inside, other=0.0).to(tl.float32)
    tl.store(partial_ptr + row // ROWS * OUTPUTS + across, tl.sum(dy, 0, keep_dims=True), across < OUTPUTS)


@triton.jit(do_not_specialize=["rows", "dy_rows"])
def swiglu_sum_partials(
    partial_ptr: tl.tensor,
    rows: tl.tensor,
    dy_partial_ptr: tl.tensor,
    dy_rows: tl.tensor,
    sums_ptr: tl.tensor,
    H: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    block, hidden_blocks = tl.program_id(0), tl.cdiv(2 * H, COLUMNS)
    if block < hidden_blocks:
        _sum_columns(partial_ptr, rows, block * COLUMNS, sums_ptr, 2 * H, ROWS, COLUMNS)
    else:
        column = (block - hidden_blocks) * COLUMNS
        _sum_columns(dy_partial_ptr, dy_rows, column, sums_ptr + 2 * H, OUTPUTS, ROWS, COLUMNS)


@triton.jit
def _sum_columns(
    source_ptr: tl.tensor,
    rows: tl.tensor,
    column: tl.tensor,
    sums_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, rows, ROWS):
        row, down, across, inside = patch_at(start, column, rows, WIDTH, ROWS, COLUMNS)
        total += tl.load(source_ptr + (row + down) * WIDTH + across, inside, other=0.0)
    columns = column + tl.arange(0, COLUMNS)
    tl.store(sums_ptr + columns, tl.sum(total, 0), columns < WIDTH)


@triton.jit
def _own_patch(
    rows: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    program, blocks = tl.program_id(0), tl.cdiv(WIDTH, COLUMNS)
    return patch_at(program // blocks * ROWS, program % blocks * COLUMNS, rows, WIDTH, ROWS, COLUMNS)
