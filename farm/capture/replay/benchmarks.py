"""`farm.operator` and `farm.triton_kernel`: benchmarks whose one parameter describes a call."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from farm.api import Benchmark, Function, Inputs, Skip
from farm.capture import compat, notation
from farm.capture.replay import definitions, work
from farm.capture.replay.arguments import default_device, make_arguments
from farm.capture.replay.forward import with_saved
from farm.capture.saved import ANSWERS, FIXED_PRECISION
from farm.errors import BadInput, unknown

_NO_KERNEL = re.compile("not (implemented|supported|compiled|available)|could not run|CPU backend", re.IGNORECASE)
_Folder = str | os.PathLike[str] | None


def operator(name: str, module: str | None = None, folder: _Folder = None, script: bool = False) -> Benchmark:
    """A benchmark of `torch.ops.NAME`, with eager torch as its reference and `torch.compile` as a rival.

    A provider gets all of the operator's arguments, by position. A custom operator needs the `module` that defines
    it, with its `folder` unless it is installed. Of a `script`, only the definitions are run.
    """
    return _OperatorBenchmark(name, _loader(module, folder, script))


def triton_kernel(name: str, module: str, folder: _Folder = None, script: bool = False) -> Benchmark:
    """A benchmark of a `triton.jit` function, whose reference launches it.

    A provider gets the kernel's arguments, and then a dict with the `grid` and options such as `num_warps`.
    """
    load = _loader(module, folder, script)

    @functools.cache
    def kernel() -> Any:
        return compat.bare_kernel(getattr(load(), name))

    def make_inputs(args: str) -> Inputs:
        parameters = inspect.signature(kernel().fn).parameters
        given = {key: _for_triton(one) for key, one in make_arguments(notation.parse(args, list(parameters))).items()}
        arguments = [given.pop(key, one.default) for key, one in parameters.items()]
        if "grid" not in given or any(one is inspect.Parameter.empty for one in arguments):
            raise BadInput(f"args: it needs {', '.join(parameters)} and grid")
        return Inputs(*arguments, given)

    def launch(*arguments: Any) -> None:
        options = dict(arguments[-1])
        kernel()[options.pop("grid")](*arguments[:-1], **options)

    make_inputs.__doc__ = f"Launches of {module}.{name}."
    benchmark = Benchmark(make_inputs)
    benchmark.reference("triton")(launch)
    return benchmark


def _for_triton(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(notation.TRITON_DTYPE):
        import triton.language

        return triton.language.dtype(value.removeprefix(notation.TRITON_DTYPE))
    return tuple(map(_for_triton, value)) if isinstance(value, list) else value


def _loader(module: str | None, folder: _Folder, is_script: bool) -> Callable[[], Any]:
    """Only a worker imports the module, so one that is missing costs no other operator its rows."""
    path = None if folder is None else Path(folder).resolve()
    return lambda: module and definitions.load(module, path, is_script)


class _OperatorBenchmark(Benchmark):
    def __init__(self, name: str, load: Callable[[], Any]) -> None:
        def make_inputs(
            args: str, tf32: bool | None = None, cudnn_benchmark: bool | None = None, deterministic: bool | None = None
        ) -> Inputs:
            _apply_settings(tf32, cudnn_benchmark, deterministic)
            return self._inputs(args)

        make_inputs.__doc__ = f"Calls of torch.ops.{name}."
        super().__init__(make_inputs)
        self._name, self._load = name, load
        self._work: dict[str, tuple[float, float | None]] = {}
        self._dtypes: list[torch.dtype] = []  # of the latest inputs
        self.reference("torch")(self._eager)
        self.provider("compile")(self._compiled)

    def provider(
        self, name: str, *, finish: Callable[..., Any] | None = None, **options: Any
    ) -> Callable[[Function], Function]:
        def to_answer(output: Any, *inputs: Any) -> Any:
            return self._answer(finish(output, *inputs) if finish else output, inputs)

        return super().provider(name, finish=to_answer, **options)

    @functools.cached_property
    def _operator(self) -> Any:
        self._load()
        namespace, name, overload, *_ = *self._name.split("."), "default", ""
        try:
            return getattr(getattr(getattr(torch.ops, namespace), name), overload)
        except AttributeError:
            raise Skip(f"this worker's torch has no {self._name}; if a module defines it, give module=") from None

    @functools.cached_property
    def _call(self) -> Callable[..., Any]:
        operator, schema = self._operator, compat.arguments_of(self._operator)
        keywords = [one.name for one in schema if one.is_keyword_only]
        if not keywords:
            return lambda *arguments: operator(*arguments)
        count = len(schema) - len(keywords)
        return lambda *arguments: operator(*arguments[:count], **dict(zip(keywords, arguments[count:], strict=True)))

    @functools.cached_property
    def _has_fixed_precision(self) -> bool:
        return compat.base_name(self._operator) in FIXED_PRECISION

    @functools.cached_property
    def _compiled_call(self) -> Callable[..., Any]:
        # With torch's own random numbers, so that dropout can be checked.
        return torch.compile(self._call, fullgraph=True, dynamic=False, options={"fallback_random": True})

    def _eager(self, *arguments: Any) -> Any:
        if self._has_fixed_precision and _first_dtypes(arguments) != self._dtypes:
            raise TypeError(f"{self._name} cannot take these inputs in a higher precision")
        return self._call(*arguments)

    def _compiled(self, *arguments: Any) -> Any:
        try:
            return self._compiled_call(*arguments)
        except compat.compiler_errors() as error:
            raise Skip(f"torch.compile cannot compile it: {str(error).strip().partition(chr(10))[0]:.200}") from None

    def _answer(self, output: Any, inputs: tuple[Any, ...]) -> Any:
        """Without the outputs that the operator may leave unwritten, or may return though nobody asked for them."""
        named = dict(zip((one.name for one in compat.arguments_of(self._operator)), inputs, strict=True))
        base = compat.base_name(self._operator)
        if not isinstance(output, tuple | list) or not base:
            return output
        count = ANSWERS.get(base)
        if named.get("compute_log_sumexp") is False or ("batch_norm" in base and named.get("training") is False):
            count = 1
        wanted = named.get("output_mask") or named.get("grad_input_mask") or [True] * len(output)
        return tuple(one if is_wanted else None for one, is_wanted in zip(output[:count], wanted, strict=False))

    def _inputs(self, args: str) -> Inputs:
        schema = compat.arguments_of(self._operator)
        described = notation.parse(args, names := [one.name for one in schema])
        if odd := [name for name in described if name not in names]:
            raise BadInput(f"args: {unknown('argument', odd[0], names)}")
        if missing := [one.name for one in schema if one.default is ... and one.name not in described]:
            raise BadInput(f"args: {self._name} needs {', '.join(missing)}")
        try:
            arguments = self._arguments(described)
            if args not in self._work:
                self._work[args] = self._try(described, arguments)
        except RuntimeError as error:
            if isinstance(error, NotImplementedError) or _NO_KERNEL.search(str(error).partition("\n")[0]):
                cause = str(error).partition("\n")[0].partition(". This could be")[0]
                raise Skip(f"torch cannot run it on this worker's device: {cause:.200}") from None
            raise
        self._dtypes = _first_dtypes(tuple(arguments.values()))
        moved, flops = self._work[args]
        return Inputs(*arguments.values(), bytes=moved, flops=flops)

    def _arguments(self, described: dict[str, Any]) -> dict[str, Any]:
        made = make_arguments(described)
        if not notation.tensors_in(tuple(described.values())):
            made.setdefault("device", default_device())
        every = {one.name: made.get(one.name, one.default) for one in compat.arguments_of(self._operator)}
        return with_saved(self._operator, described, every)

    def _try(self, described: dict[str, Any], arguments: dict[str, Any]) -> tuple[float, float | None]:
        """Learns whether this device has a kernel, and how large the outputs are."""
        base = compat.base_name(self._operator)
        written = [one.name for one in compat.arguments_of(self._operator) if one.is_written]
        if written or "batch_norm" in base:  # which updates its running statistics without saying so
            arguments = self._arguments(described)
        values = tuple(arguments.values())
        returned = self._answer(self._call(*values), values)
        return work.bytes_of(base, arguments, written, returned), work.flops_of(base, arguments, returned)


def _first_dtypes(arguments: tuple[Any, ...]) -> list[torch.dtype]:
    firsts = (one[0] if isinstance(one, list) and one else one for one in arguments)
    return [one.dtype for one in firsts if isinstance(one, torch.Tensor)]


def _apply_settings(tf32: bool | None, cudnn_benchmark: bool | None, deterministic: bool | None) -> None:
    """The worker undoes them after the group."""
    if tf32 is not None:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    if cudnn_benchmark is not None:
        torch.backends.cudnn.benchmark = cudnn_benchmark
    if deterministic is not None:
        torch.backends.cudnn.deterministic = deterministic
        torch.use_deterministic_algorithms(deterministic, warn_only=True)
