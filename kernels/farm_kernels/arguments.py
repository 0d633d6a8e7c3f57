"""Checks of the tensors that kernels are given. Each failure is a ValueError that names the argument."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch

from farm_kernels.launching import INTERPRETED

FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


def require_tensor(
    name: str,
    tensor: torch.Tensor,
    *,
    shape: Sequence[int | str] | None = None,
    dtypes: Sequence[torch.dtype] = FLOAT_DTYPES,
    device: torch.device | None = None,
    needs_triton: bool = True,
) -> None:
    """A letter in `shape` stands for any size."""
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise ValueError(f"{name} has dtype {tensor.dtype}; it must be {' or '.join([str(one) for one in dtypes])}")
    if tensor.layout != torch.strided:
        raise ValueError(f"{name} has the layout {tensor.layout}; pass {name}.to_dense()")
    if shape is not None and not _fits(tensor.shape, shape):
        raise ValueError(
            f"{name} has shape {list(tensor.shape)}; it must be [{', '.join([str(one) for one in shape])}]"
        )
    if has_negative_bit(tensor):
        raise ValueError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}; it must be on {device}")
    if needs_triton and not tensor.is_cuda and not (INTERPRETED and tensor.is_cpu):
        raise ValueError(f"{name} is on {tensor.device}; it must be on a CUDA device, unless TRITON_INTERPRET=1")


def constant_number(name: str, value: Any) -> float:
    if getattr(value, "requires_grad", False):
        raise ValueError(f"{name} wants a gradient, and would get none; it must be a plain number")
    if value is None or isinstance(value, str):
        raise ValueError(f"{name} must be a number, and is {value!r}")
    return float(value)


def plain_number(value: Any) -> Any:
    """Python's own in place of NumPy's. Anything else is left for the caller to refuse."""
    if value is None or type(value) in (int, float, bool):
        return value
    return int(value) if isinstance(value, Integral) else float(value) if isinstance(value, Real) else value


def has_negative_bit(tensor: torch.Tensor) -> bool:
    """A kernel would read it with the wrong sign. Under torch.compile, the operator's dispatch resolves it."""
    return not torch.compiler.is_compiling() and tensor.is_neg()


def require_last_axis(name: str, tensor: torch.Tensor) -> None:
    require_tensor(name, tensor)
    if tensor.ndim == 0:
        raise ValueError(f"{name} must have at least one axis")


def autocast_dtype(tensor: torch.Tensor) -> torch.dtype | None:
    """What torch's products would cast it to. None if autocast is off on its device."""
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def _fits(sizes: Sequence[int], shape: Sequence[int | str]) -> bool:
    if tuple(sizes) == tuple(shape):
        return True
    pairs = zip(sizes, shape, strict=False)
    return len(sizes) == len(shape) and all(isinstance(wanted, str) or size == wanted for size, wanted in pairs)
