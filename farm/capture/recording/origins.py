"""Which module a worker has to import to get a custom operator or a Triton kernel."""

import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from farm.capture import compat
from farm.capture.journal import Operator
from farm.capture.recording.layouts import CannotReplay
from farm.library_paths import is_installed

_PROGRAMS = ("__main__", "__mp_main__")
_Globals = dict[str, Any]

_definers: dict[str, _Globals | None] = {}  # by "namespace::name"; None where importing would not define it


def watch_definitions() -> None:
    compat.wrap(torch.library.Library, "define", _define)


def _define(define: Callable[..., str], library: Any, /, *args: Any, **kwargs: Any) -> str:
    name = define(library, *args, **kwargs)
    frames = list(_frames())
    definer = next((one for one in frames if one.f_code.co_name == "<module>"), None)
    if definer and _is_program(definer.f_globals):
        # It was defined as the program ran: at its top level, or by a function that only the program calls.
        callers = frames[: frames.index(definer)]
        definer = (
            None
            if any(not one.f_globals.get("__name__", "").startswith(("torch.", "farm.")) for one in callers)
            else definer
        )
    _definers[f"{library.ns}::{name.partition('.')[0]}"] = definer and definer.f_globals
    return name


def _is_program(module: _Globals) -> bool:
    """It was run, and not imported. A launcher or a profiler may run it under any name."""
    return module.get("__name__") in _PROGRAMS or not module.get("__spec__")


def _frames() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def of_operator(operator: Any) -> Operator:
    name = str(operator).removesuffix(".default")
    found = Operator(name, ", ".join(one.name for one in compat.arguments_of(operator)))
    if (qualified := operator.name().partition(".")[0]) in _definers:
        if (definer := _definers[qualified]) is None:
            raise CannotReplay("a function of the program defines it, so a worker cannot; define it on import")
        return _defined_in(definer, found)
    # One from C++ is either torch's own, or comes with the package that its namespace is named after.
    package = sys.modules.get(operator.namespace)
    return _defined_in(vars(package), found) if package else found


def of_kernel(kernel: Any) -> Operator:
    function = kernel.fn
    if compat.bare_kernel(function.__globals__.get(function.__name__)) is not kernel:
        raise CannotReplay("it is not defined at the top level of a module, so a worker cannot import it")
    signature = ", ".join([*inspect.signature(function).parameters, "launch"])
    return _defined_in(function.__globals__, Operator(function.__name__, signature, is_triton=True))


def _defined_in(module: _Globals, operator: Operator) -> Operator:
    file, spec, is_script = module.get("__file__"), module.get("__spec__"), _is_program(module)
    if not file or not Path(file).is_file():
        raise CannotReplay("it is not defined in a file, so a worker cannot import it")
    path = Path(file).absolute()
    name = spec.name if spec else path.stem
    parts = path.with_suffix("").parts[: -1 if path.stem == "__init__" else None]
    if not is_script and (name.partition(".")[0] == "torch" or is_installed(str(path))):
        return operator._replace(module=name)
    if list(parts[-len(name.split(".")) :]) != name.split("."):  # it was loaded by its path
        name, parts = path.stem, path.with_suffix("").parts
    folder = Path(*parts[: -len(name.split("."))])
    return operator._replace(module=name, folder=str(folder.resolve()), is_script=is_script)
