"""Launches key_gradients.cu, for bf16 on Hopper."""

import ctypes
import functools
import math
from pathlib import Path
from typing import NamedTuple

import torch

from farm_kernels.cuda import hopper, nvrtc
from farm_kernels.cuda.hopper import BARRIER_BYTES, SQUARE_BYTES, Product
from farm_kernels.cuda.mapping import Kernel
from farm_kernels.launching import card_of, cdiv
from farm_kernels.linear_attention.cuda_scan import STATES_BOX, TOKENS_BOX
from farm_kernels.linear_attention.decay import LARGEST_EXPONENT

_KERNEL = Path(__file__).with_name("key_gradients.cu").read_text()
_THREADS = 384
_SHARED_BYTES = 4 * (6 * SQUARE_BYTES + BARRIER_BYTES) + 2 * (2 * SQUARE_BYTES + 4 * 64)


class Tensors(NamedTuple):
    """All are dense."""

    q: torch.Tensor
    k: torch.Tensor
    g: torch.Tensor
    dq: torch.Tensor
    dk: torch.Tensor
    dg: torch.Tensor
    v: torch.Tensor
    do: torch.Tensor
    states: torch.Tensor
    state_gradients: torch.Tensor


class _Arguments(ctypes.Structure):
    _fields_ = (
        *((name, nvrtc.TENSOR_MAP) for name in Tensors._fields),
        *((name, ctypes.c_int) for name in ("heads", "key_size", "value_size", "chunks", "state_width", "items")),
        ("scale", ctypes.c_float),
        ("padding", ctypes.c_char * 36),  # to a multiple of a map's alignment
    )


def launch_gradients(tensors: Tensors, scale: float) -> None:
    (_, length, heads, key_size), states = tensors.k.shape, tensors.states
    pairs, blocks = cdiv(key_size, 128), card_of(states.device).multiprocessors
    while cdiv(key_size, 64) % 2 and math.gcd(blocks, pairs) > 1:  # or some blocks would get every half-empty item
        blocks -= 1
    items = len(states) * pairs
    numbers = heads, key_size, tensors.v.shape[3], cdiv(length, 64), states.shape[3], items, scale
    kernel().launch(min(blocks, items), tensors, numbers)


@functools.cache
def kernel() -> Kernel:
    numbers = {"SHARED_BYTES": _SHARED_BYTES, "LARGEST_EXPONENT": int(LARGEST_EXPONENT.value)}
    products = [Product(64, left, right) for right in (False, True) for left in (right, None)]
    text, boxes = hopper.source_of(_KERNEL, numbers, True, products), [TOKENS_BOX] * 8 + [STATES_BOX] * 2
    return Kernel(text, "key_gradients", _THREADS, _SHARED_BYTES, _Arguments, boxes)
