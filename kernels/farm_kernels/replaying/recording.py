"""Writes down one call's torch functions and launches, while they run.

What a function learns of a tensor must follow from the signature. If it asks for anything else, such as a value or an
address, or uses a tensor that is neither given nor made in the call, there is no replay. `is_aligned`, `bytes_between`
and `descriptor` are the ways to ask about addresses. It must not make a tensor whose shape depends on values.
"""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from triton.tools.tensor_descriptor import TensorDescriptor

from farm_kernels.replaying import torch_internals, triton_internals
from farm_kernels.replaying.script import Script
from farm_kernels.replaying.signatures import ALIGNMENT, Frozen

DECLINED = object()  # a replay returns this, having done nothing, if the call must run as it is written
_QUESTIONS = frozenset(
    {"__get__", "__len__", "dim", "element_size", "get_device", "is_contiguous", "is_neg", "numel", "size", "stride"}
)
_ALLOCATIONS = frozenset({"empty_like", "new_empty"})


class _Thread(threading.local):
    recorder: "Recorder | None" = None


thread = _Thread()


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **kwargs: Any) -> None:
    """`kernel[grid](*args, **kwargs)`."""
    if (recorder := thread.recorder) is None:
        kernel[grid](*args, **kwargs)
    else:
        unrecorded(recorder.add_launch, kernel, grid, args, kwargs)


def call_by_address(function: Callable[..., None], *tensors: torch.Tensor | None) -> None:
    """For a launch that is not Triton's. A replay calls the function again, so it may read addresses."""
    unrecorded(function, *tensors)
    if (recorder := thread.recorder) is not None:
        unrecorded(recorder.add_effect, function, tensors)


def descriptor(tensor: torch.Tensor, shape: Sequence[int], strides: Sequence[int], block: Sequence[int]) -> Any:
    return unrecorded(TensorDescriptor, tensor, shape, strides, block)


def is_aligned(tensor: torch.Tensor) -> bool:
    return unrecorded(tensor.data_ptr) % ALIGNMENT == 0


def bytes_between(first: torch.Tensor, second: torch.Tensor) -> int:
    """If they are two of the call's inputs, this joins the signature."""
    if thread.recorder is not None:
        thread.recorder.add_distance(first, second)
    return unrecorded(second.data_ptr) - unrecorded(first.data_ptr)


def unrecorded(function: Callable[..., Any], *args: Any) -> Any:
    recorder, thread.recorder = thread.recorder, None
    try:
        return function(*args)
    finally:
        thread.recorder = recorder


class _Known(NamedTuple):
    reference: weakref.ref[Any]  # another object may take the id of one that has died
    text: str
    owner: str  # the tensor that it is a view of, or itself
    offset: int  # from the owner, in bytes


class Recorder(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.distances: list[tuple[int, int]] = []  # pairs of inputs
        self._script = Script(len(inputs))
        self._known: dict[int, _Known] = {}
        self._reasons_to_decline: set[str] = set()
        self._stream: str | None = None
        self._is_faithful = True
        for one, name in zip(inputs, self._script.inputs, strict=True):
            self._name_parts(one, name)

    def record(self, function: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, Callable[..., Any] | None]:
        """The function's result, and its replay, which takes the inputs."""
        thread.recorder = self
        try:
            with self:
                result = function(*args)
        finally:
            thread.recorder = None
        returned = self._text(result)
        if not self._is_faithful:
            return result, None
        opening = []
        if self._reasons_to_decline:
            reasons = " or ".join(sorted(self._reasons_to_decline))
            opening.append(f"if {reasons}: return {self._script.constant(DECLINED)}")
        if self._stream:
            opening.append(f"stream = {self._stream}")
        return result, self._script.function(function.__name__, opening, returned)

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if thread.recorder is not self:
            return result
        name = getattr(function, "__name__", "")
        if not isinstance(result[0] if type(result) is tuple and result else result, torch.Tensor):
            self._is_faithful &= name in _QUESTIONS
        elif name in _ALLOCATIONS and kwargs.keys() <= {"dtype"}:
            self._add_allocation(result)
        elif (name.endswith("_") and name not in ("__get__", "__getitem__")) or "out" in kwargs:
            self.add_call(function, args, kwargs, result)
        elif not args or result is not args[0]:
            self.add_call(function, args, kwargs, result, may_be_a_view=True)
        return result

    def add_call(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any, may_be_a_view: bool = False
    ) -> None:
        """`result` is a tensor or a tuple of them."""
        call = f"{self._script.constant(function)}({self._arguments(args, kwargs)})"
        results = result if type(result) is tuple else (result,)
        names = [self._script.variable() for _ in results]
        is_view = may_be_a_view and bool(args) and all(_shares_memory(one, args[0]) for one in results)
        source = self._find(args[0]) if is_view else None
        for one, name in zip(results, names, strict=True):
            if source is None:
                self._name(one, name)
            else:
                offset = source.offset + one.data_ptr() - args[0].data_ptr()
                self._known[id(one)] = _Known(weakref.ref(one), name, source.owner, offset)
        targets = f"{', '.join(names)}," if type(result) is tuple else names[0]
        self._script.add(f"{targets} = {call}", names, has_effects=not is_view)

    def add_effect(self, function: Callable[..., None], tensors: Sequence[torch.Tensor | None]) -> None:
        self._script.add(f"{self._script.constant(function)}({self._arguments(tensors, {})})")

    def add_launch(self, kernel: Any, grid: tuple[int, ...], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        compiled, constant = kernel[grid](*args, **kwargs), self._script.constant
        values = [*args, *(kwargs[name] for name in kernel.arg_names[len(args) :] if name in kwargs)]
        descriptors = [one for one in values if isinstance(one, TensorDescriptor)]
        entry = triton_internals.entry_of(compiled, descriptors) if len(values) == len(kernel.arg_names) else None
        if entry is None:
            self._script.add(f"{constant(kernel)}[{constant(grid)}]({self._arguments(args, kwargs)})")
            return
        if self._stream is None:
            current_device, current_stream = triton_internals.device_and_stream_getters()
            self._stream = f"{constant(current_stream)}({current_device()})"
            self._require_device(current_device, current_device())
        self._reasons_to_decline.add(f"{constant(kernel)}.pre_run_hooks")
        constant(compiled)  # which unloads its code when it dies
        encoders = iter(entry.encoders)
        arguments = "".join(
            f"*{constant(next(encoders))}({self._address(one.base)}), "
            if isinstance(one, TensorDescriptor)
            else f"{self._text(one, by_address=True)}, "
            for one in values
        )
        leading = ", ".join([*map(constant, (*grid, 1, 1)[:3]), "stream", *map(constant, entry.settings)])
        self._script.add(
            f"{constant(entry.function)}({leading}, {f'({arguments})' if entry.takes_a_tuple else arguments})"
        )

    def add_distance(self, first: torch.Tensor, second: torch.Tensor) -> None:
        start, end, inputs = self._find(first).owner, self._find(second).owner, self._script.inputs
        if start in inputs and end in inputs and start != end:
            self.distances.append((inputs.index(start), inputs.index(end)))
        else:
            self._is_faithful &= start == end

    def _add_allocation(self, tensor: torch.Tensor) -> None:
        constant, name = self._script.constant, self._script.variable()
        if tensor.is_cuda:
            self._require_device(torch.cuda.current_device, tensor.get_device())
        self._name(tensor, name)
        allocate = constant(torch_internals.allocator(tensor.device))
        layout = f"{tuple(tensor.shape)}, {tensor.stride()}, {constant(tensor.dtype)}"
        self._script.add(f"{name} = {allocate}({layout})", [name], has_effects=False)

    def _require_device(self, current_device: Callable[[], int], index: int) -> None:
        self._reasons_to_decline.add(
            f"{self._script.constant(torch_internals.bare_getter(current_device))}() != {index}"
        )

    def _name(self, one: Any, text: str) -> None:
        self._known[id(one)] = _Known(weakref.ref(one), text, text, 0)

    def _name_parts(self, whole: Any, text: str) -> None:
        if isinstance(whole, torch.Tensor | Frozen):
            self._name(whole, text)
        if isinstance(whole, Frozen) and dataclasses.is_dataclass(whole):
            for field in dataclasses.fields(whole):
                self._name_parts(getattr(whole, field.name), f"{text}.{field.name}")
        elif isinstance(whole, tuple):
            for index, part in enumerate(whole):
                self._name_parts(part, f"{text}[{index}]")

    def _find(self, one: Any) -> _Known:
        known = self._known.get(id(one))
        if known is None or known.reference() is not one:
            self._is_faithful = False
            return _Known(weakref.ref(one), "None", "None", 0)
        return known

    def _address(self, tensor: torch.Tensor) -> str:
        known = self._find(tensor)
        return f"{known.owner}.data_ptr()" + (f" + {known.offset}" if known.offset else "")

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        return ", ".join([*map(self._text, args), *(f"{name}={self._text(one)}" for name, one in kwargs.items())])

    def _text(self, value: Any, by_address: bool = False) -> str:
        if isinstance(value, torch.Tensor | Frozen):
            return self._address(value) if by_address and isinstance(value, torch.Tensor) else self._find(value).text
        if isinstance(value, TensorDescriptor):
            fields = {name: one for name, one in vars(value).items() if name != "base"}
            return f"{self._script.constant(functools.partial(TensorDescriptor, **fields))}({self._text(value.base)})"
        if type(value) in (tuple, list):
            items = "".join(f"{self._text(one, by_address)}, " for one in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if isinstance(value, tuple | dict):  # a constant would keep its tensors
            parts = value.values() if isinstance(value, dict) else value
            self._is_faithful &= not any(isinstance(one, torch.Tensor | tuple | list | dict) for one in parts)
        return self._script.constant(value)


def _shares_memory(tensor: torch.Tensor, other: Any) -> bool:
    if not isinstance(other, torch.Tensor) or not tensor.numel():
        return False
    return tensor.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
