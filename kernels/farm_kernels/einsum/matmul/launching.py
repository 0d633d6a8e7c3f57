"""Tells whether a contraction is a product that matmul.cu can take, and launches it."""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path

import torch

from farm_kernels.cuda import hopper, nvrtc
from farm_kernels.einsum.configs import Overrides
from farm_kernels.einsum.matmul.configs import DEPTH, Config, Shape, group_for
from farm_kernels.einsum.matmul.estimates import quickest
from farm_kernels.einsum.planning import Plan
from farm_kernels.einsum.tiles import Side, engine_box, span_of
from farm_kernels.einsum.views import View
from farm_kernels.launching import Card
from farm_kernels.replaying import call_by_address

_KERNEL = Path(__file__).with_name("matmul.cu").read_text()

Matrix = tuple[tuple[int, ...], tuple[int, ...]]  # its sizes and its strides, with the contiguous axis last


@functools.cache
def _arguments_type(terms: int) -> type[ctypes.Structure]:
    class Arguments(ctypes.Structure):
        _fields_ = (
            *((f"map_{number}", nvrtc.TENSOR_MAP) for number in range(2 * terms + 1)),
            *((name, ctypes.c_int) for name in ("down", "across", "steps", "group")),
            ("padding", ctypes.c_char * 48),  # to a multiple of a map's alignment
        )

    return Arguments


def shape_of(plan: Plan, itemsize: int, card: Card) -> Shape | None:
    """If it is one product of two matrices that the copy engine serves, on a Hopper card."""
    product = plan.product
    is_hopper = card.is_hopper_or_later and card.has_hoppers_shared_memory and not card.has_tensor_memory
    sides = [_letters(side) for side in (product.rows, product.columns, product.depth)]
    if not is_hopper or itemsize != 2 or any(plan.repacks) or product.batch.letters or set(map(len, sides)) != {1}:
        return None
    (rows,), (columns,), (depth,) = sides

    def runs_along(view: View, fast: str, slow: str) -> bool:
        if len(view.axes) != 2 or not all(axis.is_lone(product.extents) for axis in view.axes):
            return False
        slow_side, fast_side = ((span_of([one], product.extents, DEPTH),) for one in (slow, fast))
        return bool(engine_box(view, slow_side, fast_side, product.extents, itemsize))

    transposed = []
    for view, side in ((product.left.view, rows), (product.right.view, columns)):
        transposed.append(runs_along(view, side, depth))
        if not (transposed[-1] or runs_along(view, depth, side)):
            return None
    if not runs_along(product.output.view, columns, rows):
        return None
    return Shape(product.extents[rows], product.extents[columns], product.extents[depth], *transposed)


def _letters(side: Side) -> list[str]:
    return [letter for span in side for letter in span.letters]


def source_of(shape: Shape, config: Config, is_bf16: bool) -> str:
    """Sizes are arguments, so many shapes share a kernel."""
    names = ("rows", "columns", "warpgroups", "stages", "chunk_columns", "chunks", "shared_bytes")
    numbers = {name.upper(): getattr(config, name) for name in names}
    traits = ("left_is_transposed", "right_is_transposed", "output_is_transposed", "terms")
    numbers |= {name.upper(): getattr(shape, name) for name in traits}
    numbers |= dict(zip(("CLUSTER_DOWN", "CLUSTER_ACROSS", "PARTS"), config.cluster, strict=True))
    product = hopper.Product(config.columns, shape.left_is_transposed, shape.right_is_transposed)
    return hopper.source_of(_KERNEL, numbers, is_bf16, [product])


class MatmulLaunch:
    def __init__(self, shape: Shape, matrices: Sequence[Matrix], swaps: bool, card: Card, forced: Overrides) -> None:
        """The matrices are the shape's left, right and output. If it `swaps`, `run` gets the right one first."""
        shape, config = quickest(shape, card, forced)
        self.config, self._swaps = config, swaps != shape.output_is_transposed
        left, right = matrices[:2][:: -1 if shape.output_is_transposed else 1]
        self._sources = {one: source_of(shape, config, one == torch.bfloat16) for one in (torch.half, torch.bfloat16)}
        self._blocks, self._arguments = config.blocks(shape, card), _arguments_type(shape.terms)
        self._sizes = (*config.places(shape), shape.steps, group_for(shape, config, card, forced))
        left_box = (DEPTH if shape.left_is_transposed else config.rows, 64)
        right_box = (DEPTH, config.chunk_columns) if shape.right_is_transposed else (config.columns, 64)
        output_box = (config.chunk_columns, 64) if shape.output_is_transposed else (16, config.chunk_columns)
        self._layouts = (
            *[nvrtc.Layout(*left, left_box, 2)] * shape.terms,
            *[nvrtc.Layout(*right, right_box, 2)] * shape.terms,
            nvrtc.Layout(*matrices[2], output_box, 2),
        )

    def run(self, a: torch.Tensor, b: torch.Tensor, output: torch.Tensor, tables: Sequence[torch.Tensor]) -> None:
        self.run_terms((a,), (b,), output)

    def run_terms(self, a: tuple[torch.Tensor, ...], b: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        call_by_address(self._launch, *(b + a if self._swaps else a + b), output)

    def _launch(self, *matrices: torch.Tensor) -> None:
        maps = map(nvrtc.tensor_map, [one.data_ptr() for one in matrices], self._layouts)
        source, config, arguments = self._sources[matrices[0].dtype], self.config, self._arguments(*maps, *self._sizes)
        nvrtc.launch(source, (), "einsum_matmul", self._blocks, config.threads, arguments, config.shared_bytes)


def matrices_of(plan: Plan) -> list[Matrix]:
    matrices: list[Matrix] = []
    for operand in (plan.product.left, plan.product.right, plan.product.output):
        slow, fast = sorted(operand.view.axes, key=lambda axis: axis.stride == 1)
        matrices.append(((slow.size, fast.size), (slow.stride, 1)))
    return matrices
