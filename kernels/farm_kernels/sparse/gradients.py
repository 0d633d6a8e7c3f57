"""Autograd. The gradients of SDDMM are two SpMMs, and those of SpMM are an SDDMM and an SpMM."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from farm_kernels.sparse import operators
from farm_kernels.sparse.layout import flatten
from farm_kernels.sparse.pattern import Pattern

Gradients = tuple[torch.Tensor | None, ...]


class Sddmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: torch.Tensor, b: torch.Tensor, pattern: Pattern, schedule: str | None) -> torch.Tensor:
        ctx.save_for_backward(a, b)
        ctx.pattern = pattern
        return operators.sddmm(a, b, *flatten(pattern.layout), schedule)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        a, b = ctx.saved_tensors
        da = operators.spmm(upstream, b, *flatten(ctx.pattern.layout), None) if ctx.needs_input_grad[0] else None
        db = _transposed_spmm(upstream, a, ctx.pattern) if ctx.needs_input_grad[1] else None
        return da, db, None, None


class Spmm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: torch.Tensor, dense: torch.Tensor, pattern: Pattern, schedule: str | None
    ) -> torch.Tensor:
        ctx.save_for_backward(values, dense)
        ctx.pattern = pattern
        return operators.spmm(values, dense, *flatten(pattern.layout), schedule)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        values, dense = ctx.saved_tensors
        wants_values, wants_dense = ctx.needs_input_grad[:2]
        d_values = operators.sddmm(upstream, dense, *flatten(ctx.pattern.layout), None) if wants_values else None
        return d_values, _transposed_spmm(values, upstream, ctx.pattern) if wants_dense else None, None, None


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, pattern: Pattern) -> torch.Tensor:
        y = operators.softmax(values, None, *flatten(pattern.layout))
        ctx.save_for_backward(y)
        ctx.pattern = pattern
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> Gradients:
        return operators.softmax(ctx.saved_tensors[0], dy, *flatten(ctx.pattern.layout)), None


class DenseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(a, b, mask)
        return operators.product(a, b, mask)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        a, b, mask = ctx.saved_tensors
        if mask is not None:
            upstream = torch.where(mask, upstream, 0)
        da = operators.product(upstream, b.mT, None) if ctx.needs_input_grad[0] else None
        db = operators.product(a.mT, upstream, None) if ctx.needs_input_grad[1] else None
        return da, db, None


def _transposed_spmm(values: torch.Tensor, dense: torch.Tensor, pattern: Pattern) -> torch.Tensor:
    # Reordered once, since every slice of `dense` would otherwise gather the values again.
    return operators.spmm(values.index_select(1, pattern.by_columns), dense, *flatten(pattern.transposed), None)
