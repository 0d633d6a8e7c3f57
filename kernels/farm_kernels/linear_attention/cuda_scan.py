"""Launches wide_scan.cu, for bf16 on Hopper."""

import ctypes
import functools
from pathlib import Path
from typing import NamedTuple

import torch

from farm_kernels.cuda import hopper, nvrtc
from farm_kernels.cuda.hopper import BARRIER_BYTES, SQUARE_BYTES, Product
from farm_kernels.launching import dense_strides
from farm_kernels.replaying import call_by_address

_KERNEL = Path(__file__).with_name("wide_scan.cu").read_text()
_THREADS = 384
_STORED_BYTES = 6 * SQUARE_BYTES
_SHARED_BYTES, _MOST_STAGES = 227 * 1024, 4
_TOKENS_BOX, _STATES_BOX = (1, 64, 1, 64), (1, 1, 64, 64)


class Form(NamedTuple):
    """All that a kernel is compiled for."""

    keys: int  # that a block holds, a multiple of 64 up to 256
    is_gated: bool
    has_output: bool
    keeps_states: bool
    reverse: bool


class Tensors(NamedTuple):
    """As wide_scan.py takes them. All are dense."""

    q: torch.Tensor | None
    k: torch.Tensor
    decays: torch.Tensor | None
    scores: torch.Tensor | None
    v: torch.Tensor
    o: torch.Tensor | None
    states: torch.Tensor | None
    initial: torch.Tensor | None
    final: torch.Tensor | None
    span_decays: torch.Tensor | None


class _Arguments(ctypes.Structure):
    _fields_ = (
        *((name, nvrtc.TENSOR_MAP) for name in Tensors._fields[:7]),
        *((name, ctypes.c_void_p) for name in Tensors._fields[7:]),
        *((name, ctypes.c_int) for name in ("heads", "key_size", "value_size", "batch", "length", "span")),
        ("scale", ctypes.c_float),
        ("padding", ctypes.c_char * 12),  # to a multiple of a map's alignment
    )


def launch_scan(tensors: Tensors, blocks: int, keys: int, span: int, scale: float, reverse: bool) -> None:
    form = Form(keys, tensors.decays is not None, tensors.o is not None, tensors.states is not None, reverse)
    batch, length, heads, key_size = tensors.k.shape
    boxes = [_TOKENS_BOX, _TOKENS_BOX, (1, keys), _TOKENS_BOX, _TOKENS_BOX, _TOKENS_BOX, _STATES_BOX]
    layouts = [None if one is None else _layout(one, box) for one, box in zip(tensors, boxes, strict=False)]
    numbers = heads, key_size, tensors.v.shape[3], batch, length, span, scale
    call_by_address(functools.partial(_launch, *compiled_text(form), blocks, layouts, numbers), *tensors)


@functools.cache
def compiled_text(form: Form) -> tuple[str, int]:
    """And the shared memory that it takes."""
    squares = (1 + form.has_output) * form.keys // 64 + 2 + form.has_output
    stage_bytes = squares * SQUARE_BYTES + 1024 * form.is_gated + 2 * BARRIER_BYTES
    stages = min(_MOST_STAGES, (_SHARED_BYTES - _STORED_BYTES) // stage_bytes)
    shared_bytes = stages * stage_bytes + _STORED_BYTES
    numbers = {name.upper(): one for name, one in form._asdict().items()}
    numbers |= {"STAGES": stages, "SHARED_BYTES": shared_bytes}
    products = [Product(64, None, False), Product(64, True, form.reverse)]
    products += [Product(form.keys, left, True) for left in (True, None)]
    return hopper.source_of(_KERNEL, numbers, True, dict.fromkeys(products)), shared_bytes


def _layout(tensor: torch.Tensor, box: tuple[int, ...]) -> nvrtc.Layout:
    """Axes that the box lacks are merged into its first."""
    shape = (tensor.shape[: 1 - len(box)].numel(), *tensor.shape[1 - len(box) :])
    return nvrtc.Layout(shape, tuple(dense_strides(shape)), box, tensor.itemsize)


def _launch(
    text: str,
    shared_bytes: int,
    blocks: int,
    layouts: list[nvrtc.Layout | None],
    numbers: tuple[float, ...],
    *tensors: torch.Tensor | None,
) -> None:
    addresses = [0 if one is None else one.data_ptr() for one in tensors]
    maps = [nvrtc.tensor_map(*one) if one[1] else nvrtc.TENSOR_MAP() for one in zip(addresses, layouts, strict=False)]
    nvrtc.launch(
        text, (), "wide_scan", blocks, _THREADS, _Arguments(*maps, *addresses[len(maps) :], *numbers), shared_bytes
    )
