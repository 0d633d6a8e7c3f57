"""Makes a call's arguments from their description, on the default device."""

from collections.abc import Mapping
from typing import Any

import torch

from farm.capture import notation
from farm.capture.notation import Constant, Same, Tensor
from farm.capture.replay.values import KINDS
from farm.dtypes import dtype_name
from farm.errors import BadInput

_MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")


def default_device() -> torch.device:
    return torch.empty(0).device


def make_arguments(described: Mapping[str, Any]) -> dict[str, Any]:
    sizes: dict[int, int] = {}
    for tensor in notation.tensors_in(tuple(described.values())):
        if tensor.storage is not None:
            sizes[tensor.storage] = max(sizes.get(tensor.storage, 0), _length(tensor) * _dtype(tensor).itemsize)
    storages: dict[int, torch.Tensor] = {}
    arguments: dict[str, Any] = {}
    with_values: list[tuple[Tensor, torch.Tensor]] = []

    def make(value: Any) -> Any:
        match value:
            case Tensor(storage=None):
                made = _view(value, _memory(value, _length(value)))
            case Tensor(storage=int(number)):
                if number not in storages:
                    storages[number] = _memory(value, -(-sizes[number] // _dtype(value).itemsize))
                made = _view(value, storages[number])
            case Same(argument):
                return arguments[argument]
            case Constant(name):
                return _constant(name)
            case tuple():
                return [make(one) for one in value]
            case _:
                return value
        with_values.append((value, made))
        return made

    for name, value in described.items():
        arguments[name] = make(value)
    for description, made in with_values:
        _fill(description, made)
    return arguments


def _constant(name: str) -> Any:
    if name in ("worker", "cpu"):
        return default_device() if name == "worker" else torch.device("cpu")
    try:
        return getattr(torch, name if name in _MEMORY_FORMATS else dtype_name(name))
    except ValueError as error:
        raise BadInput(f"args: {error}") from None


def _dtype(tensor: Tensor) -> torch.dtype:
    return getattr(torch, tensor.dtype)


def _strides(tensor: Tensor) -> tuple[int, ...]:
    return tensor.strides or notation.contiguous_strides(tensor.shape)


def _length(tensor: Tensor) -> int:
    return tensor.offset + notation.span(tensor.shape, _strides(tensor))


def _memory(tensor: Tensor, length: int) -> torch.Tensor:
    """Integers leave out zero, which may be a divisor."""
    dtype, device = _dtype(tensor), torch.device("cpu") if tensor.place else default_device()
    if dtype == torch.float4_e2m1fn_x2:
        memory = torch.randint(256, (length,), dtype=torch.uint8, device=device).view(dtype)
    elif dtype.is_floating_point or dtype.is_complex:
        memory = torch.randn(length, dtype=dtype if dtype.itemsize > 1 else torch.float32, device=device).to(dtype)
    else:
        low, high = (0, 2) if dtype == torch.bool else (1, 100)
        memory = torch.randint(low, high, (length,), dtype=torch.uint8, device=device).to(dtype)
    return memory.pin_memory() if tensor.place == "pinned" and default_device().type == "cuda" else memory


def _view(tensor: Tensor, memory: torch.Tensor) -> torch.Tensor:
    view = torch.empty(0, dtype=_dtype(tensor), device=memory.device)
    return view.set_(memory.untyped_storage(), tensor.offset, tensor.shape, _strides(tensor))


def _fill(description: Tensor, tensor: torch.Tensor) -> None:
    if not (values := description.values) or values.kind == "saved":
        return
    target = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]  # torch cannot write to repeats
    options = dict(values.options)
    fill = options.pop("fill", None)
    try:
        made = KINDS[values.kind](tuple(target.shape), *values.arguments, **options)
    except (TypeError, ValueError, IndexError) as error:
        raise BadInput(f"args: cannot make {values.kind}: {error}") from None
    if fill is None:
        target.copy_(made)
    else:
        masked = torch.finfo(tensor.dtype).min if fill == "min" else float(fill)
        target.zero_().masked_fill_(~made.to(target.device), masked)
