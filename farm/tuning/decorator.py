"""`farm.tuned`. A call costs a few look-ups, in code that torch.compile can trace."""

import functools
import inspect
import itertools
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from farm.errors import BadInput, require, unknown
from farm.tuning.chooser import Chooser, Config
from farm.tuning.kernels import awaits_jit, is_kernel, python_function
from farm.tuning.table import read_table

Key = Sequence[str] | Callable[..., Mapping[str, Any]]
_Lookup = Callable[[tuple[Any, ...], dict[str, Any]], Config]  # takes a call's arguments, and returns all its keywords
_Items = tuple[tuple[str, Any], ...]  # of a config; torch.compile cannot take a dict as a constant

_MOST_REMEMBERED = 4096  # shapes
_SERIALS = itertools.count()


def tuned(table: str | os.PathLike[str], key: Key = (), defaults: Config | None = None) -> Callable[[Any], Any]:
    """Gives a Triton kernel or a function the config that won on this GPU model, at the nearest tuned shape.

    `table` is a file from `farm best --format table`; a relative path is looked for beside the function's file first.
    `key` names the arguments that are the shape, or is a function that takes the arguments and returns the shape.
    `defaults` are for a card that the table lacks, or code that has changed since.
    """
    require("table", table, str | os.PathLike, 'a path, as in @farm.tuned("matmul.json", key=["m", "n"])')
    require("key", key, list | tuple | Callable, "a list of arguments' names, or a function")
    require("defaults", defaults, dict | None, "a dict")

    def decorate(function: Any) -> Any:
        plain = python_function(function)
        require("what farm.tuned decorates", plain, type(tuned), "a function or a Triton kernel")
        if type(function).__name__ == "Autotuner":
            raise BadInput(f"farm.tuned takes the place of triton.autotune; remove that from {plain.__name__}")
        if not is_kernel(function) and awaits_jit(plain):
            raise BadInput(f"put farm.tuned above triton.jit on {plain.__name__}, since below it, it would do nothing")
        path = Path(table).expanduser()
        path = beside if (beside := Path(inspect.getfile(plain)).parent / path).exists() else path
        lookup = _lookup(Chooser(read_table(path), path, function, defaults), plain, key)
        if is_kernel(function):
            return TunedKernel(function, lookup)

        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **lookup(args, kwargs))

        # torch.compile keeps eight compilations for a code object, which every tuned function would otherwise share.
        call.__code__ = call.__code__.replace(co_name=plain.__name__)
        return functools.wraps(function)(call)

    return decorate


class TunedKernel:
    """It is launched as the kernel is."""

    def __init__(self, fn: Any, lookup: _Lookup) -> None:
        self.fn, self.arg_names, self._lookup = fn, fn.arg_names, lookup  # as `triton.heuristics` expects them

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, **kwargs: Any) -> Any:
            return self.fn.run(*args, grid=grid, warmup=False, **self._lookup(args, kwargs))  # as `fn[grid]` would

        return launch

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn.run(*args, **self._lookup(args, kwargs))

    def warmup(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn.warmup(*args, **self._lookup(args, kwargs))


def _lookup(chooser: Chooser, function: Callable[..., Any], key: Key) -> _Lookup:
    names = () if callable(key) else tuple(key)
    declared = inspect.signature(function).parameters
    for name in names:
        if name not in declared:
            hint = '. A function can give the shape too, as in key=lambda x, *_, **__: {"n": len(x)}'
            raise BadInput(unknown(f"argument of {function.__name__}", name, declared) + hint)
        chooser.parameter_for(name)
    positional = [
        name for name, one in declared.items() if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
    ]
    never = len(declared) + 2**16
    places = tuple((positional.index(one) if one in positional else never, one, declared[one].default) for one in names)

    @functools.lru_cache(_MOST_REMEMBERED)
    def remembered(dtype: Any, device: Any, count: int, names: tuple[str, ...], *values: Any) -> _Items:
        for name, value in zip(names, values, strict=True):
            if value is inspect.Parameter.empty:
                raise TypeError(f"{function.__name__}() is missing the argument {name!r}")
        return tuple(chooser.choose(dict(zip(names, values, strict=True)), dtype, device, count).items())

    # torch.compile guards on this text but not on `choose`, and would give one table's config to another's function.
    identity = str(next(_SERIALS))

    def choose(_identity: str, *question: Any) -> _Items:
        return remembered(*question)

    # As torch.compiler.assume_constant_result marks it, which takes seconds to import.
    choose._dynamo_marked_constant = True  # type: ignore[attr-defined]

    def lookup(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        count, own_names, dtype, device = len(args), names, None, None
        if callable(key):
            shape = key(*args, **kwargs)
            if type(shape) is not dict and not isinstance(shape, Mapping):
                raise BadInput(f'the key of {function.__name__} must return a dict such as {{"n": 512}}, not {shape}')
            own_names, values = tuple(shape), [_hashable(value) for value in shape.values()]
        else:
            values = []
            for place, name, default in places:
                value = args[place] if place < count else kwargs.get(name, default)
                values.append(operator.index(value) if type(value) is int else _hashable(value))
        for argument in (*args, *kwargs.values()) if kwargs else args:
            if hasattr(argument, "is_cuda"):
                dtype, device = argument.dtype, argument.device
                break
        return dict(choose(identity, dtype, device, count, own_names, *values), **kwargs)

    return lookup


def _hashable(value: Any) -> Any:
    """Taking a size's index has torch.compile treat it as a constant. A tensor stands for its dtype."""
    if type(value) is int:  # first, since torch.compile cannot ask a symbolic size for its attributes
        return operator.index(value)
    if isinstance(value, list | tuple):
        return tuple([_hashable(one) for one in value])
    if hasattr(value, "is_cuda"):
        return value.dtype
    return operator.index(value) if type(value) is not bool and hasattr(value, "__index__") else value
