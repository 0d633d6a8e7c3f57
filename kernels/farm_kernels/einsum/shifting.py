"""Shifts each channel of an image by its own amount. The kernels are in shift.cu."""

import ctypes
from pathlib import Path
from typing import Any

import torch

from farm_kernels.arguments import require_tensor
from farm_kernels.cuda import nvrtc
from farm_kernels.einsum.configs import SHIFT_ITEMS, SHIFT_THREADS
from farm_kernels.einsum.tiles import VECTOR_BYTES
from farm_kernels.launching import cdiv, launcher
from farm_kernels.replaying import apply, is_differentiated, once_differentiable

SOURCE = Path(__file__).with_name("shift.cu").read_text()

_DEVICE_TYPE = "cuda"
_NARROW = 2**30  # a shifted index may be twice its axis's size
_ELEMENT_TYPES = {2: "unsigned short", 4: "unsigned"}
_SHIFT_TYPES = {
    torch.int64: "long long",
    torch.int32: "int",
    torch.int16: "short",
    torch.int8: "signed char",
    torch.uint8: "unsigned char",
}


class _Divisor(ctypes.Structure):
    _fields_ = (("value", ctypes.c_longlong), ("factor", ctypes.c_uint), ("bits", ctypes.c_uint))


class _Arguments(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("x", "shifts", "y")),
        *((name, ctypes.c_longlong) for name in ("items", "width")),
        *((name, _Divisor) for name in ("across", "height", "channels")),
        ("x_strides", ctypes.c_longlong * 4),
        ("shift_strides", ctypes.c_longlong * 2),
        ("direction", ctypes.c_longlong),
    )


def shift(x: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    """y[n, c, h, w] = x[n, c, h + shifts[c, 0], w + shifts[c, 1]], and zero outside. `shifts` holds integers."""
    require_tensor("x", x, shape=("N", "C", "H", "W"), needs_triton=False)
    if x.device.type != _DEVICE_TYPE:
        raise ValueError(f"x is on {x.device}; it must be on a CUDA device")
    dtypes = tuple(_SHIFT_TYPES)
    require_tensor("shifts", shifts, shape=(x.shape[1], 2), dtypes=dtypes, device=x.device, needs_triton=False)
    return apply(_Shift, x, shifts) if is_differentiated(x) else _shifted(x, shifts, 1)


def definitions(
    dtype: torch.dtype, shift_dtype: torch.dtype, is_wide: bool, threads: int, items: int
) -> tuple[str, ...]:
    return (
        f"ELEMENT={_ELEMENT_TYPES[dtype.itemsize]}",
        f"SHIFT={_SHIFT_TYPES[shift_dtype]}",
        f"INDEX={'long long' if is_wide else 'int'}",
        f"THREADS={threads:d}",
        f"ITEMS={items:d}",
    )


def launch_shift(x: torch.Tensor, shifts: torch.Tensor, direction: int, threads: int, items: int) -> torch.Tensor:
    """`shift` of checked tensors on the current device, by blocks of `threads` that each move `items`."""
    y = x.new_empty(x.shape)
    if y.numel() == 0:
        return y
    (_, channels, height, width), strides, vector = x.shape, x.stride(), VECTOR_BYTES // x.itemsize
    is_aligned = x.data_ptr() % VECTOR_BYTES == 0 and not (width | strides[0] | strides[1] | strides[2]) % vector
    name, length = ("shift_vectors", vector) if is_aligned and strides[3] == 1 else ("shift_elements", 1)
    count = y.numel() // length
    pointers = x.data_ptr(), shifts.data_ptr(), y.data_ptr()
    divisors = map(_divisor, (width // length, height, channels))
    arguments = _Arguments(*pointers, count, width, *divisors, strides, shifts.stride(), direction)
    last_offset = sum((size - 1) * stride for size, stride in zip(x.shape, strides, strict=True))
    defined = definitions(x.dtype, shifts.dtype, max(last_offset, y.numel()) >= _NARROW, threads, items)
    nvrtc.launch(SOURCE, defined, name, cdiv(count, threads * items), threads, arguments)
    return y


def _divisor(value: int) -> _Divisor:
    """n // value is (n + (n * factor >> 32)) >> bits, for any n under 2^31."""
    bits = (value - 1).bit_length()
    return _Divisor(value, (((1 << bits) - value) << 32) // value + 1, bits)


def _empty_output(x: torch.Tensor, shifts: torch.Tensor, direction: int) -> torch.Tensor:
    return x.new_empty(x.shape)


@launcher("shift", _empty_output, uses_triton=False)
def _shifted(x: torch.Tensor, shifts: torch.Tensor, direction: int) -> torch.Tensor:
    return launch_shift(x, shifts, direction, SHIFT_THREADS, SHIFT_ITEMS)


class _Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(shifts)
        return _shifted(x, shifts, 1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor, None]:
        (shifts,) = ctx.saved_tensors
        return _shifted(dy, shifts, -1), None
