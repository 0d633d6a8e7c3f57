"""The two passes: our kernels, with cuBLAS for most products that have nothing to fuse.

x is [rows, I] here. Where w2 is None, w1 and b1 are packed: they hold both halves.
"""

from typing import Any

import torch

from farm_kernels.replaying import once_differentiable, replayed
from farm_kernels.swiglu import single_row
from farm_kernels.swiglu.backward import preactivation_gradients
from farm_kernels.swiglu.casting import pack_and_cast, product_as
from farm_kernels.swiglu.forward import hidden_and_slopes
from farm_kernels.swiglu.input_gradient import input_gradient

Operands = tuple[Any, ...]  # x, w1, b1, w2, b2, w3, b3


def infer(operands: Operands, dtype: torch.dtype) -> torch.Tensor:
    return _forward(operands, dtype, False)[0]


class SwiGLUFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        w1: torch.Tensor,
        b1: torch.Tensor | None,
        w2: torch.Tensor | None,
        b2: torch.Tensor | None,
        w3: torch.Tensor,
        b3: torch.Tensor | None,
        dtype: torch.dtype,
    ) -> torch.Tensor:
        operands, wants = (x, w1, b1, w2, b2, w3, b3), ctx.needs_input_grad
        ctx.dtypes = [None if one is None else one.dtype for one in operands]
        y, (x, w1, w2, w3, hidden, slopes) = _forward(operands, dtype, any(wants[:5]))
        ctx.save_for_backward(x if wants[1] or wants[3] else None, w1, w2, w3, hidden if wants[5] else None, slopes)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, w1, w2, w3, hidden, slopes = ctx.saved_tensors
        owns_saved = _release_saved(ctx)
        wants = ctx.needs_input_grad
        dtypes = [dtype if wanted else None for dtype, wanted in zip(ctx.dtypes, wants, strict=False)]
        dx_dtype, dw1_dtype, db1_dtype, dw2_dtype, db2_dtype, dw3_dtype, db3_dtype = dtypes
        dy, width, is_packed = dy.contiguous(), w3.shape[1], ctx.dtypes[3] is None

        # Each large tensor is dropped after its last use, so that the next one takes its memory.
        dw3 = product_as(dy.T, hidden, dw3_dtype) if dw3_dtype else None
        del hidden
        if not any(wants[:5]):
            return None, None, None, None, None, dw3, dy.sum(0, dtype=db3_dtype) if db3_dtype else None, None
        dab, sums = preactivation_gradients(dy, w3, slopes, _shared(db1_dtype, db2_dtype, db3_dtype), owns_saved)
        del slopes, w3

        dx = dw1 = db1 = dw2 = db2 = None
        if dw12_dtype := _shared(dw1_dtype, dw2_dtype):
            dw12 = product_as(dab.T, x, dw12_dtype).view(2, width, x.shape[1])
            dw1, dw2 = (dw12, None) if is_packed else dw12.unbind()
        del x
        if dx_dtype and w2 is None:
            dx = product_as(dab, w1.flatten(0, 1), dx_dtype)
        elif dx_dtype:
            dx = input_gradient(dab, w1, w2)
        if db1_dtype or db2_dtype:
            db12 = sums[: 2 * width].view(2, width)
            db1, db2 = (db12, None) if is_packed else db12.unbind()
        gradients = (dx, dw1, db1, dw2, db2, dw3, sums[2 * width :] if db3_dtype else None, None)
        return tuple(gradient if wanted else None for gradient, wanted in zip(gradients, wants, strict=True))


@replayed
def _forward(operands: Operands, dtype: torch.dtype, keeps_slopes: bool) -> tuple[torch.Tensor, tuple[Any, ...]]:
    """Returns y, and what the backward pass may need."""
    is_packed = operands[3] is None
    x, w1, b1, w2, b2, w3, b3 = _cast(operands, dtype)
    if is_packed and b1 is not None:
        b1, b2 = b1.unbind()
    gate, up = w1.unbind() if w2 is None else (w1, w2)
    if x.shape[0] == 1 and not keeps_slopes and x.numel() and w3.numel() and w3.is_contiguous():
        y, hidden = single_row.output_and_hidden(x, gate, b1, up, b2, w3, b3)
        return y, (x, w1, w2, w3, hidden, None)
    hidden, slopes = hidden_and_slopes(x, gate, b1, up, b2, keeps_slopes)
    return torch.nn.functional.linear(hidden, w3, b3), (x, w1, w2, w3, hidden, slopes)


def _cast(operands: Operands, dtype: torch.dtype) -> Operands:
    """Weights that must be copied anyway come back packed."""
    x, w1, b1, w2, b2, w3, b3 = operands
    if w1.dtype == dtype and (w2 is None or w2.dtype == dtype):
        return tuple(one if one is None or one.dtype == dtype else one.to(dtype) for one in operands)
    others = [x, b1, b2, w3, b3]
    places = [place for place, one in enumerate(others) if one is not None and one.dtype != dtype]
    gate, up = w1.unbind() if w2 is None else (w1, w2)
    w12, *casts = pack_and_cast(gate, up, [others[place] for place in places], dtype)
    for place, cast in zip(places, casts, strict=True):
        others[place] = cast
    x, b1, b2, w3, b3 = others
    return x, w12, b1, None, b2, w3, b3


def _shared(*dtypes: torch.dtype | None) -> torch.dtype | None:
    """For gradients that are formed together. If they differ, autograd rounds each to its own."""
    given = [dtype for dtype in dtypes if dtype is not None]
    if not given:
        return None
    return given[0] if all(dtype == given[0] for dtype in given) else torch.float32


def _release_saved(ctx: Any) -> bool:
    """Unless the graph is retained, leaves the saved tensors to the caller, to overwrite or free. Says if it has.

    torch has no public way to ask; its own compiled backward passes use these two.
    """
    if torch.compiler.is_compiling() or torch._C._autograd._get_current_graph_task_keep_graph():
        return False
    ctx.maybe_clear_saved_tensors()
    return True
