"""Tells whether a contraction is a product that matmul.cu can take, and launches it."""

import ctypes
import functools
from collections.abc import Sequence

import torch

from farm_kernels.einsum import nvrtc
from farm_kernels.einsum.configs import Overrides
from farm_kernels.einsum.matmul.configs import DEPTH, Shape, configs_for, estimate_ns, group_for
from farm_kernels.einsum.matmul.source import source_of
from farm_kernels.einsum.planning import Plan
from farm_kernels.einsum.tiles import Side, Span, engine_box
from farm_kernels.einsum.views import View
from farm_kernels.launching import Card
from farm_kernels.replaying import call_by_address

_KEPT_MAPS = 64  # of each matrix; the layers of a model share a signature, and differ in their addresses


class _Arguments(ctypes.Structure):
    _fields_ = (
        *((name, nvrtc.TENSOR_MAP) for name in ("left", "right", "output")),
        *((name, ctypes.c_int) for name in ("down", "across", "steps", "group")),
        ("padding", ctypes.c_char * 48),  # to a multiple of a map's alignment
    )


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
        slow_side, fast_side = ((Span((one,), product.extents[one], DEPTH),) for one in (slow, fast))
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


class MatmulLaunch:
    def __init__(self, plan: Plan, shape: Shape, card: Card, forced: Overrides) -> None:
        self.shape, self._swaps = shape, plan.swaps
        self.config = config = min(configs_for(shape, card, forced), key=lambda one: estimate_ns(shape, one, card))
        self._sources = {
            dtype: source_of(shape, config, dtype == torch.bfloat16) for dtype in (torch.half, torch.bfloat16)
        }
        self._blocks = config.blocks(shape, card)
        self._sizes = (*config.places(shape), shape.steps, group_for(config, forced))
        boxes = (
            (plan.product.left.view, 64, DEPTH if shape.left_is_transposed else config.rows),
            (plan.product.right.view, 64, DEPTH if shape.right_is_transposed else config.columns),
            (plan.product.output.view, config.chunk_columns, 16),
        )
        self._maps = [functools.lru_cache(_KEPT_MAPS)(functools.partial(_map_of, *one)) for one in boxes]

    def run(self, a: torch.Tensor, b: torch.Tensor, output: torch.Tensor, tables: Sequence[torch.Tensor]) -> None:
        call_by_address(self._launch, *((b, a) if self._swaps else (a, b)), output)

    def _launch(self, left: torch.Tensor, right: torch.Tensor, output: torch.Tensor) -> None:
        maps = (map_at(one.data_ptr()) for map_at, one in zip(self._maps, (left, right, output), strict=True))
        source, config = self._sources[left.dtype], self.config
        arguments = _Arguments(*maps, *self._sizes)
        nvrtc.launch(source, (), "einsum_matmul", self._blocks, config.threads, arguments, config.shared_bytes)


def _map_of(view: View, box_width: int, box_height: int, address: int) -> nvrtc.TensorMap:
    slow, fast = sorted(view.axes, key=lambda axis: axis.stride == 1)
    return nvrtc.tensor_map(address, fast.size, slow.size, slow.stride, box_width, box_height)
