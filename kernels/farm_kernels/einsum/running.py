"""Launches a contraction's kernels. All that depends only on shapes and strides is done once, and kept."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from farm_kernels.einsum import configs
from farm_kernels.einsum.configs import Overrides
from farm_kernels.einsum.extents import find_extents
from farm_kernels.einsum.generation import product_kernel, repack_kernel, stored_block
from farm_kernels.einsum.loading import load
from farm_kernels.einsum.matmul.estimates import beats_triton
from farm_kernels.einsum.matmul.launching import MatmulLaunch, matrices_of, shape_of
from farm_kernels.einsum.planning import Plan, plan_contraction
from farm_kernels.einsum.reduction import add_partials
from farm_kernels.einsum.repacking import Repack
from farm_kernels.einsum.spec import parse
from farm_kernels.einsum.tiles import Access
from farm_kernels.einsum.views import Memory, view_of
from farm_kernels.launching import Card, card_of, dense_strides
from farm_kernels.replaying import descriptor, is_aligned, launch
from farm_kernels.replaying.torch_internals import ensure_context

_BY_RULE = Overrides()


def contract(
    spec: str,
    a: torch.Tensor,
    b: torch.Tensor,
    out_shape: Sequence[int] | None,
    tables: Mapping[str, torch.Tensor],
    forced: Overrides | None = None,
) -> torch.Tensor:
    """`einsum` of checked tensors on the current device, without autograd."""
    shape, launches = prepare(spec, a, b, out_shape, tables, forced)
    if launches is None:
        return a.new_zeros(shape)
    output = a.new_empty(shape)
    launches.run(a, b, output, list(tables.values()))
    return output


def prepare(
    spec: str,
    a: torch.Tensor,
    b: torch.Tensor,
    out_shape: Sequence[int] | None,
    tables: Mapping[str, torch.Tensor],
    forced: Overrides | None = None,
) -> tuple[list[int], "Launches | MatmulLaunch | None"]:
    """The output's shape, and what to launch, unless there is nothing to multiply."""
    wanted = None if out_shape is None else tuple(out_shape)
    lookups = tuple([(name, table.shape[0], table.stride(0)) for name, table in tables.items()])
    return _prepare(spec, _memory(a), _memory(b), wanted, lookups, a.itemsize, card_of(a.device), forced)


def _memory(tensor: torch.Tensor) -> Memory:
    return Memory(tensor.shape, tensor.stride(), is_aligned(tensor))


@functools.lru_cache(maxsize=4096)
def _prepare(
    text: str,
    a: Memory,
    b: Memory,
    out_shape: tuple[int, ...] | None,
    tables: tuple[tuple[str, int, int], ...],
    itemsize: int,
    card: Card,
    forced: Overrides | None,
) -> tuple[list[int], "Launches | MatmulLaunch | None"]:
    spec = parse(text)
    extents = find_extents(spec, a.shape, b.shape, out_shape, {name: size for name, size, _ in tables})
    shape = [extents[term.letter] for term in spec.output]
    if 0 in (*a.shape, *b.shape, *shape):
        return shape, None
    numbered = {name: (number, stride) for number, (name, _, stride) in enumerate(tables)}
    a_view, b_view = view_of(spec.a, a, extents, numbered), view_of(spec.b, b, extents, numbered)
    output = view_of([(term,) for term in spec.output], Memory(shape, dense_strides(shape), True), extents, {})
    forced = forced or _BY_RULE
    plan = plan_contraction(a_view, b_view, output, extents, itemsize, card, _BY_RULE if forced.cuda else forced)
    may_choose = card.runs_hopper_cuda and forced == _BY_RULE
    plain = shape_of(plan, itemsize, card) if forced.cuda or may_choose else None
    if plain and (forced.cuda or beats_triton(plain, card, plan.estimate_ns)):
        return shape, MatmulLaunch(plain, matrices_of(plan), plan.swaps, card, forced)
    return shape, Launches(plan, is_fp32=itemsize == 4)


class Launches:
    def __init__(self, plan: Plan, is_fp32: bool) -> None:
        self.plan = plan
        product, config = plan.product, plan.product.config
        self._repacks = [_Repacker(repack, plan.overlaps) if repack else None for repack in plan.repacks]
        follows, leads = plan.overlaps and any(plan.repacks), plan.overlaps and config.splits > 1
        kernel = product_kernel(product, is_fp32, follows, leads)
        self.kernel, self._tables = load(kernel), kernel.tables
        self._grid = (product.programs, config.splits)
        self._options = {
            "num_warps": config.warps,
            "num_stages": config.stages,
            "launch_pdl": follows,
            "maxnreg": config.registers,
        }
        self._descriptors = [
            _described(product.left, [block for _, block in product.left.box]),
            _described(product.right, [block for _, block in product.right.box]),
            _described(product.output, stored_block(product) if product.output.box else []),
        ]

    def run(self, a: torch.Tensor, b: torch.Tensor, output: torch.Tensor, tables: Sequence[torch.Tensor]) -> None:
        operands = zip((b, a) if self.plan.swaps else (a, b), self._repacks, strict=True)
        tensors = [repack.run(operand, tables) if repack else operand for operand, repack in operands]
        splits = self.plan.product.config.splits
        tensors.append(a.new_empty((splits, output.numel()), dtype=torch.float32) if splits > 1 else output)
        if a.is_cuda and any(self._descriptors):
            ensure_context()
        arguments = [
            descriptor(tensor, *described) if described else tensor
            for tensor, described in zip(tensors, self._descriptors, strict=True)
        ]
        launch(self.kernel, self._grid, *arguments, *[tables[number] for number in self._tables], **self._options)
        if splits > 1:
            add_partials(tensors[-1], output, self.plan.overlaps)


class _Repacker:
    def __init__(self, repack: Repack, leads: bool) -> None:
        kernel = repack_kernel(repack, leads)
        self._kernel, self._tables = load(kernel), kernel.tables
        self._grid, self._elements = (repack.programs,), repack.target.elements

    def run(self, operand: torch.Tensor, tables: Sequence[torch.Tensor]) -> torch.Tensor:
        packed = operand.new_empty(self._elements)
        used = [tables[number] for number in self._tables]
        launch(self._kernel, self._grid, operand, packed, *used, num_warps=configs.REPACK_WARPS)
        return packed


def _described(access: Access, block: list[int]) -> tuple[Any, ...]:
    """Its shape, strides and block, or nothing."""
    if not access.box:
        return ()
    return [axis.size for axis, _ in access.box], [axis.stride for axis, _ in access.box], block
