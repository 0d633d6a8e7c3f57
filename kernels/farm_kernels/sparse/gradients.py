"""Autograd. The gradients of SDDMM are two SpMMs, and those of SpMM are an SDDMM and an SpMM."""

from typing import Any

import torch

from farm_kernels.replaying import once_differentiable, replayed
from farm_kernels.sparse import operators
from farm_kernels.sparse.layout import flatten
from farm_kernels.sparse.pattern import Pattern

Gradients = tuple[torch.Tensor | None, ...]


class Sddmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: torch.Tensor, b: torch.Tensor, pattern: Pattern, schedule: str | None) -> torch.Tensor:
        ctx.save_for_backward(a, b)
        ctx.pattern = pattern
        return _sddmm(a, b, pattern, schedule)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        (a, b), wanted = ctx.saved_tensors, ctx.needs_input_grad[:2]
        return *_sddmm_gradients(upstream, a, b, ctx.pattern, *wanted), None, None


class Spmm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: torch.Tensor, dense: torch.Tensor, pattern: Pattern, schedule: str | None
    ) -> torch.Tensor:
        ctx.save_for_backward(values, dense)
        ctx.pattern = pattern
        return _spmm(values, dense, pattern, schedule)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        (values, dense), wanted = ctx.saved_tensors, ctx.needs_input_grad[:2]
        return *_spmm_gradients(upstream, values, dense, ctx.pattern, *wanted), None, None


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, pattern: Pattern) -> torch.Tensor:
        y = _softmax(values, None, pattern)
        ctx.save_for_backward(y)
        ctx.pattern = pattern
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> Gradients:
        return _softmax(ctx.saved_tensors[0], dy, ctx.pattern), None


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


# A pattern's signature is quicker to find than those of its tensors, which the operators take.


@replayed
def _sddmm(a: torch.Tensor, b: torch.Tensor, pattern: Pattern, schedule: str | None) -> torch.Tensor:
    return operators.sddmm(a, b, *flatten(pattern.layout), schedule)


@replayed
def _softmax(x: torch.Tensor, dy: torch.Tensor | None, pattern: Pattern) -> torch.Tensor:
    return operators.softmax(x, dy, *flatten(pattern.layout))


@replayed
def _spmm(values: torch.Tensor, dense: torch.Tensor, pattern: Pattern, schedule: str | None) -> torch.Tensor:
    return operators.spmm(values, dense, *flatten(pattern.layout), schedule)


@replayed
def _sddmm_gradients(
    upstream: torch.Tensor, a: torch.Tensor, b: torch.Tensor, pattern: Pattern, wants_a: bool, wants_b: bool
) -> Gradients:
    da = _spmm(upstream, b, pattern, None) if wants_a else None
    return da, _transposed_spmm(upstream, a, pattern) if wants_b else None


@replayed
def _spmm_gradients(
    upstream: torch.Tensor,
    values: torch.Tensor,
    dense: torch.Tensor,
    pattern: Pattern,
    wants_values: bool,
    wants_dense: bool,
) -> Gradients:
    d_values = _sddmm(upstream, dense, pattern, None) if wants_values else None
    return d_values, _transposed_spmm(values, upstream, pattern) if wants_dense else None


def _transposed_spmm(values: torch.Tensor, dense: torch.Tensor, pattern: Pattern) -> torch.Tensor:
    # Reordered once, since every slice of `dense` would otherwise gather the values again.
    return operators.spmm(values.index_select(1, pattern.by_columns), dense, *flatten(pattern.transposed), None)
