"""Turns calls into the journal's entries. A fault here costs a call its case, and never stops the program."""

import inspect
import os
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import torch

from farm.capture import compat, notation
from farm.capture.journal import MOST_ENTRIES, Entry, Journal, Operator
from farm.capture.recording import layouts, origins, requirements
from farm.capture.recording.layouts import CannotReplay, Numbers, tensors_of
from farm.measuring.compat.torch_internals import storage_identity

# These allocate, or change only what a tensor says of itself.
_NO_WORK = frozenset(
    {
        *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
        *("resize", "resize_as", "set", "record_stream", "_efficientzerotensor", "_cudnn_init_dropout_state"),
    }
)
_SEQUENCES = ("arange", "range", "linspace", "logspace")  # their numbers decide the result's shape
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "addbmm", "_addmm_activation", "_grouped_mm")
_BY_CUDNN = ("convolution", "_convolution", "convolution_backward", "_cudnn_rnn", "_cudnn_rnn_backward")
_COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_dtensor", "symm_mem")
_ROOM_FOR_PROBLEMS = 4096


class Recorder:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._numbers: dict[Any, Numbers] = {}
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._journal: Journal | None = None
        self._places: dict[Hashable, int] = {}
        self._lock = threading.RLock()

    def add_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        inputs, outputs = tensors_of([*args, *kwargs.values()]), tensors_of(result)
        tensors = inputs + outputs
        if not tensors or any(one.is_meta or type(one).__module__.startswith("torch._subclasses") for one in tensors):
            return
        on_gpu = any(one.is_cuda for one in tensors)
        try:
            if not compat.is_overload(operator):
                raise CannotReplay("it takes functions as arguments")
            if operator.namespace in _COLLECTIVES:
                raise CannotReplay("it needs the other ranks")
            if _does_work(operator, inputs, outputs):
                self._add_operator(operator, args, kwargs, tensors, on_gpu)
        except Exception as error:
            self.add_problem(str(operator).removesuffix(".default"), _reason(error), on_gpu)

    def _add_operator(
        self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[torch.Tensor], on_gpu: bool
    ) -> None:
        schema, base = compat.arguments_of(operator), compat.base_name(operator)
        given = dict(zip((one.name for one in schema), args, strict=False)) | kwargs
        arguments = {one.name: given[one.name] for one in schema if _is_needed(one, given, tensors, on_gpu)}
        if base.startswith("_cudnn_rnn") and arguments.get("train") and arguments.get("dropout"):
            raise CannotReplay("it needs the state of cuDNN's own random generator")
        has_integers = not (tensors[0].is_floating_point() or tensors[0].is_complex())
        operands = [one.name for one in schema if has_integers and ("number" in one.type or one.type == "Tensor")]
        numbers = self._numbers.setdefault(operator, Numbers(keeps_all=base in _SEQUENCES))
        described = layouts.describe(arguments, on_gpu, numbers, operands)
        settings = _settings(base, tensors[0]) if on_gpu else ()

        def entry() -> Entry:
            origin, valid = origins.of_operator(operator), requirements.with_values(base, described, given)
            return Entry(origin, on_gpu, notation.spell(valid, [one.name for one in schema]), settings)

        self._count((operator, on_gpu, settings, *described.items(), *map(type, arguments.values())), entry)

    def add_launch(self, kernel: Any, given: dict[str, Any]) -> None:
        """Before the launch, which may use up its counters and locks."""
        on_gpu = any(one.is_cuda for one in tensors_of(list(given.values())))
        try:
            with compat.without_modes():
                self._add_launch(kernel, given, on_gpu)
        except Exception as error:
            self.add_problem(kernel.fn.__name__, _reason(error), on_gpu)

    def _add_launch(self, kernel: Any, given: dict[str, Any], on_gpu: bool) -> None:
        parameters = inspect.signature(kernel.fn).parameters
        defaults = {name: one.default for name, one in parameters.items() if one.default is not one.empty}
        grid = given.pop("grid")
        given["grid"] = tuple(map(int, grid(defaults | given) if callable(grid) else grid))
        arguments = {name: _unwrapped(given[name]) for name in (*parameters, *given) if name in given}
        for tensor in tensors_of(list(arguments.values())):
            layouts.require_plain(tensor)
        described = layouts.describe(arguments, on_gpu, self._numbers.setdefault(kernel.fn, Numbers(False)), ())

        def entry() -> Entry:
            origin, valid = origins.of_kernel(kernel), requirements.with_values("", described, arguments)
            return Entry(origin, on_gpu, notation.spell(valid, list(parameters)))

        self._count((kernel.fn, on_gpu, *described.items()), entry)

    def add_problem(self, name: str, problem: str, on_gpu: bool | None = None) -> None:
        entry = Entry(Operator(name), torch.cuda.is_initialized() if on_gpu is None else on_gpu, problem=problem)
        with suppress(OSError, IndexError):  # the folder is gone if the process has outlived `farm capture`
            self._count(entry, lambda: entry, MOST_ENTRIES)

    def _count(self, key: Hashable, entry: Callable[[], Entry], most: int = MOST_ENTRIES - _ROOM_FOR_PROBLEMS) -> None:
        # Outside the lock, since it may wait for the GPU, and the GPU for another thread.
        new = entry() if key not in self._places and len(self._places) < most else None
        with self._lock:
            journal = self._journal = self._journal or Journal(self._folder)
            if new and key not in self._places:
                self._places[key] = journal.add(new)
            if key not in self._places:
                raise IndexError(f"the process had made {most:,} distinct calls already")
            journal.counts[self._places[key]] += 1


def _does_work(operator: Any, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> bool:
    if operator.is_view or torch.Tag.inplace_view in operator.tags or compat.base_name(operator) in _NO_WORK:
        return False
    is_writing = any(one.is_written for one in compat.arguments_of(operator))
    if not (outputs or is_writing):
        return False
    for tensor in inputs + outputs:
        layouts.require_plain(tensor)
    if is_writing:
        return any(one.numel() for one in outputs or inputs)
    storages = set(map(storage_identity, inputs))
    return any(one.numel() and storage_identity(one) not in storages for one in outputs)


def _is_needed(argument: compat.Argument, given: dict[str, Any], tensors: list[torch.Tensor], on_gpu: bool) -> bool:
    """Not one that has its default, or that the replay chooses."""
    if argument.name not in given:
        return False
    value = given[argument.name]
    if isinstance(value, torch.device):
        first = next(iter(tensors_of(list(given.values()))), None)
        return argument.default is ... or (on_gpu and first is not None and first.device.type != value.type)
    if argument.default is ... or tensors_of(value):
        return True
    is_chosen = isinstance(value, torch.Generator | torch.layout) or (argument.name == "pin_memory" and not value)
    return not is_chosen and value != argument.default


def _settings(base: str, first: torch.Tensor) -> tuple[tuple[str, bool], ...]:
    """Those of torch's that choose the kernel, where they are not at their defaults."""
    backends: Any = torch.backends
    found = {}
    if first.dtype == torch.float32 and base in _PRODUCTS and backends.cuda.matmul.fp32_precision == "tf32":
        found["tf32"] = True
    if base in _BY_CUDNN:
        if first.dtype == torch.float32 and backends.cudnn.conv.fp32_precision != "tf32":
            found["tf32"] = False
        if backends.cudnn.benchmark:
            found["cudnn_benchmark"] = True
    if torch.are_deterministic_algorithms_enabled() or (base in _BY_CUDNN and backends.cudnn.deterministic):
        found["deterministic"] = True
    return tuple(found.items())


def _unwrapped(value: Any) -> Any:
    """A `tl.constexpr`'s value, and the name of one of Triton's dtypes."""
    value = value.value if type(value).__name__ == "constexpr" else value
    is_dtype = type(value).__name__ == "dtype" and type(value).__module__.startswith("triton.")
    return f"{notation.TRITON_DTYPE}{value}" if is_dtype else value


def _reason(error: Exception) -> str:
    if isinstance(error, CannotReplay):
        return str(error)
    return f"farm could not describe it: {type(error).__name__}: {str(error).partition(chr(10))[0]:.200}"
