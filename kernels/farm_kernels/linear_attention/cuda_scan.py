"""Launches wide_scan.cu, for bf16 on Hopper."""

import ctypes
import functools
from pathlib import Path
from typing import NamedTuple

import torch

from farm_kernels.cuda import hopper, nvrtc
from farm_kernels.cuda.hopper import BARRIER_BYTES, SQUARE_BYTES, Product
from farm_kernels.cuda.mapping import Kernel

_KERNEL = Path(__file__).with_name("wide_scan.cu").read_text()
_THREADS = 384
_STORED_BYTES = 6 * SQUARE_BYTES
_SHARED_BYTES, _MOST_STAGES = 227 * 1024, 4
TOKENS_BOX, STATES_BOX = (1, 64, 1, 64), (1, 1, 64, 64)


class Form(NamedTuple):
    """All that a kernel is compiled for."""

    keys: int  # that a block holds, a multiple of 64 up to 256
    is_gated: bool
    has_output: bool
    keeps_states: bool
    reverse: bool


class Tensors(NamedTuple):
    """As wide_scan.py takes them, but for the states, which are in panels of 64 values. All are dense."""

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
    kernel_of(form).launch(blocks, tensors, (heads, key_size, tensors.v.shape[3], batch, length, span, scale))


@functools.cache
def kernel_of(form: Form) -> Kernel:
    squares = (1 + form.has_output) * form.keys // 64 + 2 + form.has_output
    stage_bytes = squares * SQUARE_BYTES + 1024 * form.is_gated + 2 * BARRIER_BYTES
    stages = min(_MOST_STAGES, (_SHARED_BYTES - _STORED_BYTES) // stage_bytes)
    shared_bytes = stages * stage_bytes + _STORED_BYTES
    numbers = {name.upper(): one for name, one in form._asdict().items()}
    numbers |= {"STAGES": stages, "SHARED_BYTES": shared_bytes}
    products = [Product(64, None, False), Product(64, True, form.reverse)]
    products += [Product(form.keys, left, True) for left in (True, None)]
    text = hopper.source_of(_KERNEL, numbers, True, dict.fromkeys(products))
    boxes = [TOKENS_BOX, TOKENS_BOX, (1, form.keys), TOKENS_BOX, TOKENS_BOX, TOKENS_BOX, STATES_BOX]
    return Kernel(text, "wide_scan", _THREADS, shared_bytes, _Arguments, boxes)
