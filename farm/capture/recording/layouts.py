"""Describes a call's arguments without reading any tensor. Calls with equal descriptions are one case."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from decimal import ROUND_DOWN, Context
from typing import Any

import torch

from farm.capture.notation import Constant, Same, Tensor, contiguous_strides, span
from farm.measuring.compat.torch_internals import storage_identity

_ALIGNMENT = 16  # bytes; kernels choose their loads by it
_MOST_LITERALS = 8
_LARGEST_KEPT = 16
_TWO_DIGITS = Context(prec=2, rounding=ROUND_DOWN)


class CannotReplay(Exception):
    """With the reason."""


class _Computed(float):
    """A step size or a loss scale. It changes at every step, and the kernel's time does not, so all are equal."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Computed)

    def __hash__(self) -> int:
        return 0


class Numbers:
    """Of one operator. A number may have come out of a tensor, so only what looks like a literal is kept as it is."""

    def __init__(self, keeps_all: bool) -> None:
        self._keeps_all = keeps_all
        self._literals: dict[str, set[float]] = defaultdict(set)

    def of_float(self, name: str, number: float) -> float:
        if self._keeps_all or not math.isfinite(number) or number in (0, 1):
            return number if number == number else math.nan
        seen = self._literals[name]
        if number in seen or (len(seen) < _MOST_LITERALS and float(f"{number:.4g}") == number):
            seen.add(number)
            return number
        rounded = float(_TWO_DIGITS.create_decimal(repr(number)))
        return _Computed(rounded * 1.1 if abs(rounded) == 1 else rounded)

    def of_operand(self, number: int) -> int:
        """One that stands beside integers may be a token's id."""
        return number if self._keeps_all or number <= _LARGEST_KEPT else 1 << (number.bit_length() - 1)


def tensors_of(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for one in value for tensor in tensors_of(one)] if isinstance(value, list | tuple) else []


def require_plain(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise CannotReplay("it has a sparse, nested or quantised tensor")
    if tensor.device.type not in ("cpu", "cuda"):
        raise CannotReplay(f"it runs on {tensor.device.type}")


def describe(arguments: Mapping[str, Any], on_gpu: bool, numbers: Numbers, operands: Collection[str]) -> dict[str, Any]:
    """`operands` name the arguments whose integers are values, and not sizes or dimensions."""
    described: dict[str, Any] = {}
    distinct: dict[str, list[torch.Tensor]] = {}
    for name, value in arguments.items():
        if tensors := tensors_of(value):
            earlier = (one for one in distinct if _is_same(arguments[one], value))
            if same := next(earlier, None):
                described[name] = Same(same)
            else:
                distinct[name] = tensors
    places = iter(_places([tensor for tensors in distinct.values() for tensor in tensors]))

    def one(name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return _tensor(value, on_gpu, *next(places))
        if isinstance(value, list | tuple):
            return tuple([one(name, item) for item in value])
        if isinstance(value, float) and name in operands and value.is_integer():
            return float(numbers.of_operand(int(value)))
        if isinstance(value, float):
            return numbers.of_float(name, float(value))
        if type(value) is int:
            # A seed, or which slice is taken, changes from call to call and makes no difference to the time.
            is_arbitrary = name == "index" or "seed" in name.lower()
            return 0 if is_arbitrary else numbers.of_operand(value) if name in operands else value
        if value is None or type(value) in (bool, str, complex):
            return value
        if isinstance(value, torch.dtype | torch.memory_format):
            return Constant(str(value).removeprefix("torch."))
        if isinstance(value, torch.device):
            return Constant("cpu" if on_gpu and value.type == "cpu" else "worker")
        raise CannotReplay(f"its argument {name} is a {type(value).__name__}")

    return {name: described.get(name) or one(name, value) for name, value in arguments.items()}


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    return one is other


def _places(tensors: list[torch.Tensor]) -> list[tuple[int, int | None]]:
    """Each one's offset and storage. Of one that overlaps no other, only the alignment is kept."""
    places: list[tuple[int, int | None]] = []
    by_storage = defaultdict(list)
    for index, tensor in enumerate(tensors):
        start = int(tensor.storage_offset()) * tensor.itemsize
        places.append((start % _ALIGNMENT // tensor.itemsize, None))
        by_storage[storage_identity(tensor)].append((start, index))
    groups = [group for some in by_storage.values() if len(some) > 1 for group in _overlapping(tensors, some)]
    for number, group in enumerate(groups):
        base = group[0][0] // _ALIGNMENT * _ALIGNMENT
        for start, index in group:
            places[index] = (start - base) // tensors[index].itemsize, number
    return places


def _overlapping(tensors: list[torch.Tensor], starts: list[tuple[int, int]]) -> list[list[tuple[int, int]]]:
    groups: list[list[tuple[int, int]]] = []
    end = 0
    for start, index in sorted(starts):
        if start >= end:
            groups.append([])
        groups[-1].append((start, index))
        tensor = tensors[index]
        end = max(end, start + span(tensor.shape, tensor.stride()) * tensor.itemsize)
    return [group for group in groups if len(group) > 1]


def _tensor(tensor: torch.Tensor, on_gpu: bool, offset: int, storage: int | None) -> Tensor:
    shape, strides = tuple(tensor.shape), tensor.stride()
    # The strides of dimensions of size 1 matter only where they tell a convolution that channels come last.
    is_usual = tensor.is_contiguous() and not (
        len(shape) in (4, 5) and strides[1] == 1 < strides[-1] and strides != contiguous_strides(shape)
    )
    place = None if tensor.is_cuda or not on_gpu else "pinned" if shape and tensor.is_pinned() else "cpu"
    return Tensor(
        str(tensor.dtype).removeprefix("torch."), shape, None if is_usual else strides, offset, storage, place
    )
