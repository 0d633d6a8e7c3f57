from collections.abc import Mapping, Sequence
from typing import Any

import torch

from farm_kernels.arguments import FLOAT_DTYPES, autocast_dtype, require_tensor
from farm_kernels.einsum.extents import find_extents
from farm_kernels.einsum.running import contract
from farm_kernels.einsum.spec import parse
from farm_kernels.launching import launcher
from farm_kernels.replaying import apply, is_differentiated, once_differentiable, replayed

INTEGER_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def einsum(
    spec: str,
    a: torch.Tensor,
    b: torch.Tensor,
    out_shape: Sequence[int] | None = None,
    tables: Mapping[str, torch.Tensor] | None = None,
) -> torch.Tensor:
    """Sums a · b over the letters that the output lacks, as in "mk,kn->mn" or "nc(h + r),crk->nkh".

    An axis is a letter, or a parenthesised sum of letters and `table[letter]` terms. An index outside its axis reads
    zero. A letter's extent comes from an axis where it stands alone, or from `out_shape`. `tables` maps names to 1-D
    integer tensors. Only specs without sums or tables have gradients.
    """
    return _einsum(spec, a, b, out_shape, tables)


@replayed
def _einsum(
    spec: str,
    a: torch.Tensor,
    b: torch.Tensor,
    out_shape: Sequence[int] | None,
    tables: Mapping[str, torch.Tensor] | None,
) -> torch.Tensor:
    if not isinstance(spec, str):
        raise ValueError(f"spec must be a string, not {type(spec).__name__}")
    require_tensor("a", a)
    device, dtype = a.device, autocast_dtype(a)
    require_tensor("b", b, dtypes=(a.dtype,) if dtype is None else FLOAT_DTYPES, device=device)
    sizes = None if out_shape is None else _checked_sizes(out_shape)
    tables = {} if tables is None else _checked_tables(tables, device)
    if dtype is not None:
        a, b = a.to(dtype), b.to(dtype)
    arguments = a, b, spec, sizes, " ".join(tables), list(tables.values())
    if is_differentiated(a, b):
        return apply(_Einsum, *arguments)
    return _forward(*arguments)


def _checked_sizes(out_shape: Sequence[int]) -> list[int]:
    if isinstance(out_shape, torch.Tensor):
        raise ValueError("out_shape must be a sequence of integers, not a tensor; einsum takes two operands")
    if not isinstance(out_shape, Sequence) or not all(
        isinstance(size, (int, torch.SymInt)) and not isinstance(size, bool) and size >= 0 for size in out_shape
    ):
        raise ValueError(f"out_shape must be a sequence of integers that are not negative, not {out_shape!r}")
    return list(out_shape)


def _checked_tables(tables: Mapping[str, torch.Tensor], device: torch.device) -> Mapping[str, torch.Tensor]:
    if not isinstance(tables, Mapping):
        raise ValueError(f"tables must map names to tensors, not be a {type(tables).__name__}")
    for name, table in tables.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"tables has the key {name!r}, which is not a name")
        require_tensor(f"tables['{name}']", table, dtypes=INTEGER_DTYPES, device=device)
        if table.ndim != 1:
            raise ValueError(f"tables['{name}'] has shape {list(table.shape)}; it must have one axis")
    return tables


def _empty_output(
    a: torch.Tensor, b: torch.Tensor, spec: str, out_shape: list[int] | None, names: str, tables: list[torch.Tensor]
) -> torch.Tensor:
    lengths = {name: table.shape[0] for name, table in zip(names.split(), tables, strict=True)}
    extents = find_extents(parse(spec), a.shape, b.shape, out_shape, lengths)
    return a.new_empty([extents[term.letter] for term in parse(spec).output])


@launcher("einsum", _empty_output)
def _forward(
    a: torch.Tensor, b: torch.Tensor, spec: str, out_shape: list[int] | None, names: str, tables: list[torch.Tensor]
) -> torch.Tensor:
    return contract(spec, a, b, out_shape, dict(zip(names.split(), tables, strict=True)))


def _empty_gradient(dy: torch.Tensor, other: torch.Tensor, spec: str, of_a: bool, shape: list[int]) -> torch.Tensor:
    return dy.new_empty(shape)


@launcher("einsum_gradient", _empty_gradient)
def _gradient(dy: torch.Tensor, other: torch.Tensor, spec: str, of_a: bool, shape: list[int]) -> torch.Tensor:
    """One operand's gradient is the contraction of the output's with the other operand."""
    parsed = parse(spec)
    if not parsed.is_plain:
        raise NotImplementedError(f"einsum has no gradient for {spec!r}, as it has sums or tables in its indices")
    a, b = ("".join(term.letter for (term,) in indices) for indices in (parsed.a, parsed.b))
    own, others = (a, b) if of_a else (b, a)
    extents = dict(zip(own, shape, strict=True))
    output = "".join(term.letter for term in parsed.output)
    compact = contract(f"{output},{others}->{''.join(extents)}", dy, other, list(extents.values()), {})
    if len(extents) == len(own):
        return compact
    gradient = dy.new_zeros(shape)  # a repeated letter read only the diagonal
    strides = [sum(gradient.stride(axis) for axis, one in enumerate(own) if one == letter) for letter in extents]
    gradient.as_strided(compact.shape, strides).copy_(compact)
    return gradient


class _Einsum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        a: torch.Tensor,
        b: torch.Tensor,
        spec: str,
        out_shape: list[int] | None,
        names: str,
        tables: list[torch.Tensor],
    ) -> torch.Tensor:
        ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        ctx.spec, ctx.a_shape, ctx.b_shape = spec, list(a.shape), list(b.shape)
        return _forward(a, b, spec, out_shape, names, tables)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        a, b = ctx.saved_tensors
        da = None if b is None else _gradient(dy, b, ctx.spec, True, ctx.a_shape)
        db = None if a is None else _gradient(dy, a, ctx.spec, False, ctx.b_shape)
        return da, db, None, None, None, None
