"""Launches a kernel that reaches dense tensors through the copy engine."""

import ctypes
import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from farm_kernels.cuda import nvrtc
from farm_kernels.launching import dense_strides
from farm_kernels.replaying import call_by_address


class Kernel(NamedTuple):
    """Its arguments are a map of each tensor that has a box, the addresses of the other tensors, and then numbers."""

    text: str
    name: str
    threads: int
    shared_bytes: int
    arguments: type[ctypes.Structure]
    boxes: Sequence[tuple[int, ...]]

    def launch(self, blocks: int, tensors: Sequence[torch.Tensor | None], numbers: Sequence[float]) -> None:
        layouts = [None if one is None else _layout(one, box) for one, box in zip(tensors, self.boxes, strict=False)]
        call_by_address(functools.partial(_launch, self, blocks, layouts, numbers), *tensors)


def _layout(tensor: torch.Tensor, box: tuple[int, ...]) -> nvrtc.Layout:
    """Axes that the box lacks are merged into its first."""
    shape = (tensor.shape[: 1 - len(box)].numel(), *tensor.shape[1 - len(box) :])
    return nvrtc.Layout(shape, tuple(dense_strides(shape)), box, tensor.itemsize)


def _launch(
    kernel: Kernel,
    blocks: int,
    layouts: Sequence[nvrtc.Layout | None],
    numbers: Sequence[float],
    *tensors: torch.Tensor | None,
) -> None:
    addresses = [0 if one is None else one.data_ptr() for one in tensors]
    maps = [nvrtc.tensor_map(*one) if one[1] else nvrtc.TENSOR_MAP() for one in zip(addresses, layouts, strict=False)]
    arguments = kernel.arguments(*maps, *addresses[len(maps) :], *numbers)
    nvrtc.launch(kernel.text, (), kernel.name, blocks, kernel.threads, arguments, kernel.shared_bytes)
