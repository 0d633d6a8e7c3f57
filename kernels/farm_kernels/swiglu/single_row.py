"""Inference on one token, whose time is that of reading the weights. Tensor cores would only add latency to it."""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from farm_kernels.launching import INTERPRETED, card_of, launcher
from farm_kernels.replaying import launch

Bias = torch.Tensor | None
_VECTOR = 8  # elements that a thread has of each step


def _empty_outputs(
    x: torch.Tensor, w1: torch.Tensor, b1: Bias, w2: torch.Tensor, b2: Bias, w3: torch.Tensor, b3: Bias
) -> tuple[torch.Tensor, torch.Tensor]:
    return x.new_empty((1, w3.shape[0])), x.new_empty((1, w3.shape[1]))


@launcher("swiglu_single_row", _empty_outputs)
def output_and_hidden(
    x: torch.Tensor, w1: torch.Tensor, b1: Bias, w2: torch.Tensor, b2: Bias, w3: torch.Tensor, b3: Bias
) -> tuple[torch.Tensor, torch.Tensor]:
    """x is [1, I], and no size is zero."""
    y, hidden = _empty_outputs(x, w1, b1, w2, b2, w3, b3)
    # Any copy comes first, since the second kernel reads its weights while the one before it still runs.
    x, w1, w2, w3 = (one.contiguous() for one in (x, w1, w2, w3))
    b1, b2, b3 = (None if bias is None else bias.contiguous() for bias in (b1, b2, b3))
    _launch(x, w1, b1, w2, b2, hidden)
    _launch(hidden, w3, b3, None, None, y)
    return y, hidden


def _launch(x: torch.Tensor, w: torch.Tensor, b: Bias, up: torch.Tensor | None, up_bias: Bias, y: torch.Tensor) -> None:
    (outputs, inputs), overlaps = w.shape, card_of(x.device).is_hopper_or_later and not INTERPRETED
    warps = 8 if inputs >= 2048 else 4
    launch(
        swiglu_single_row,
        (outputs,),
        *(x, w, b, up, up_bias, y, inputs, 32 * warps * _VECTOR, overlaps),
        num_warps=warps,
        launch_pdl=overlaps and up is None,
    )


@triton.jit
def swiglu_single_row(
    x_ptr: tl.tensor,
    w_ptr: tl.tensor,
    b_ptr: tl.tensor,
    up_ptr: tl.tensor,
    up_bias_ptr: tl.tensor,
    y_ptr: tl.tensor,
    INPUTS: tl.constexpr,
    STEP: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> None:
    """One element of W x + b. With a second matrix, its SiLU times that matrix's element."""
    if OVERLAPS and up_ptr is not None:
        gdc_launch_dependents()
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, STEP)
    weights, sums = _load_weights(w_ptr, row, columns, INPUTS), tl.zeros([STEP], tl.float32)
    if up_ptr is not None:
        up_weights, up_sums = _load_weights(up_ptr, row, columns, INPUTS), tl.zeros([STEP], tl.float32)
    elif OVERLAPS:
        gdc_wait()

    for start in range(0, INPUTS, STEP):
        x = tl.load(x_ptr + start + columns, start + columns < INPUTS, other=0.0)
        later = _load_weights(w_ptr, row, start + STEP + columns, INPUTS)
        if up_ptr is not None:
            later_up = _load_weights(up_ptr, row, start + STEP + columns, INPUTS)
            up_weights, up_sums = later_up, up_sums + up_weights.to(tl.float32) * x.to(tl.float32)
        weights, sums = later, sums + weights.to(tl.float32) * x.to(tl.float32)

    y = _total(sums, b_ptr, row)
    if up_ptr is not None:
        y = y * tl.sigmoid(y) * _total(up_sums, up_bias_ptr, row)
    tl.store(y_ptr + row, y)


@triton.jit
def _load_weights(ptr: tl.tensor, row: tl.tensor, columns: tl.tensor, INPUTS: tl.constexpr) -> tl.tensor:
    """Each is read once, so none should take another line's place in the L2 cache."""
    return tl.load(ptr + row * INPUTS + columns, columns < INPUTS, other=0.0, eviction_policy="evict_first")


@triton.jit
def _total(sums: tl.tensor, bias_ptr: tl.tensor, row: tl.tensor) -> tl.tensor:
    return tl.sum(sums) if bias_ptr is None else tl.sum(sums) + tl.load(bias_ptr + row).to(tl.float32)
