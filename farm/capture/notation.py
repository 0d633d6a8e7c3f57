"""A call's arguments as text, such as `bf16[8, 64].strides(1, 8), i64[4].integers(0, 8), dim=0`.

It has Python's syntax, and is read with `ast`, never run. A list is a tuple here, so that a call can be a key.
"""

import ast
import keyword
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from farm.dtypes import dtype_name
from farm.errors import BadInput, unknown

VALUE_KINDS = ("integers", "distinct", "ascending", "offsets", "counts", "coordinates", "uniform", "mask", "saved")
TRITON_DTYPE = "triton.dtype:"  # begins the text that stands for one

_SHORT_DTYPES = {
    **{f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"},
}
_LONGEST_LIST = 100_000
_LONGEST_PERIOD = 64


class Values(NamedTuple):
    """What kind of values a tensor must hold."""

    kind: str
    arguments: tuple[Any, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # None if it is contiguous
    offset: int = 0
    storage: int | None = None  # tensors with the same number share their memory
    place: str | None = None  # "cpu" or "pinned", in a call on a GPU
    values: Values | None = None


class Constant(NamedTuple):
    """A dtype, a memory format or a device."""

    name: str


class Same(NamedTuple):
    """The very tensors of an earlier argument."""

    argument: str


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [tensor for one in value for tensor in tensors_in(one)] if type(value) is tuple else []


def spell(arguments: Mapping[str, Any], names: Sequence[str]) -> str:
    """`names` are all that the operator has. The leading tensors go without theirs."""
    words: list[str] = []
    lists: dict[Any, str] = {}
    is_positional = True
    for (name, value), expected in zip(arguments.items(), [*names, *[""] * len(arguments)], strict=False):
        is_positional &= name == expected and (isinstance(value, Same) or bool(tensors_in(value)))
        text = _spell_tensors(name, value, lists) if _is_tensor_list(value) else _spell(value)
        words.append(text if is_positional else f"{_as_keyword(name)}={text}")
    return ", ".join(words)


def _is_tensor_list(value: Any) -> bool:
    return type(value) is tuple and len(value) > 1 and all(isinstance(one, Tensor) for one in value)


def _spell_tensors(name: str, tensors: tuple[Tensor, ...], earlier: dict[Any, str]) -> str:
    """An optimizer's lists are long, and all laid out alike."""
    shared = tensors[0].values if len({one.values for one in tensors}) == 1 else None
    bare = tuple(one._replace(values=None) for one in tensors) if shared else tensors
    text = f"like({_as_keyword(earlier[bare])})" if bare in earlier else _spell(bare)
    if not any(one.values for one in bare):
        earlier.setdefault(bare, name)
    if not shared:
        return text
    return (f"({text})" if " * " in text else text) + _spell_values(shared)


def _spell(value: Any) -> str:
    match value:
        case Tensor():
            return _spell_tensor(value)
        case Constant(name):
            return _SHORT_DTYPES.get(name, name)
        case Same(argument):
            return f"same({_as_keyword(argument)})"
        case tuple():
            return " + ".join(_runs([_spell(one) for one in value])) or "[]"
    return repr(value)


def _runs(words: list[str]) -> Iterator[str]:
    """What repeats, as a model's layers do, is written once with its count."""
    start = at = 0
    while at < len(words):
        periods = range(1, min(_LONGEST_PERIOD, (len(words) - at) // 2) + 1)
        period = max(periods, key=lambda one: one * (_repeats(words, at, one) - 1), default=1)
        count = _repeats(words, at, period)
        if period * (count - 1) < 5:
            at += 1
            continue
        if start < at:
            yield f"[{', '.join(words[start:at])}]"
        yield f"[{', '.join(words[at : at + period])}] * {count}"
        start = at = at + period * count
    if start < at:
        yield f"[{', '.join(words[start:])}]"


def _repeats(words: list[str], at: int, period: int) -> int:
    count = 1
    while words[at + count * period : at + (count + 1) * period] == words[at : at + period]:
        count += 1
    return count


def _spell_tensor(tensor: Tensor) -> str:
    parts = [
        f"{_SHORT_DTYPES.get(tensor.dtype, tensor.dtype)}[{', '.join(map(str, tensor.shape)) or '()'}]",
        f".strides({', '.join(map(str, tensor.strides))})" if tensor.strides else "",
        f".offset({tensor.offset})" if tensor.offset else "",
        f".storage({tensor.storage})" if tensor.storage is not None else "",
        f".{tensor.place}()" if tensor.place else "",
        _spell_values(tensor.values) if tensor.values else "",
    ]
    return "".join(parts)


def _spell_values(values: Values) -> str:
    words = [*map(_spell, values.arguments), *(f"{name}={_spell(value)}" for name, value in values.options)]
    return f".{values.kind}({', '.join(words)})"


def _as_keyword(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def parse(text: str, names: Sequence[str]) -> dict[str, Any]:
    """The arguments by name. `names` are those that may go without theirs."""
    try:
        call = ast.parse(f"call({text})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError) as error:
        raise BadInput(f"args: {getattr(error, 'msg', error)}") from None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise BadInput("args: it must be one list of arguments")
    if len(call.args) > len(names):
        raise BadInput(f"args: there are {len(call.args)}, but the operator takes only {', '.join(names)}")
    arguments: dict[str, Any] = {}
    for name, node in [*zip(names, call.args, strict=False), *((one.arg or "", one.value) for one in call.keywords)]:
        if (name := _from_keyword(name)) in arguments:
            raise BadInput(f"args: {name} is given twice")
        try:
            arguments[name] = _read(node, arguments)
        except (TypeError, ValueError) as error:
            raise BadInput(f"args: cannot read {ast.unparse(node):.200}: {error}") from None
    return arguments


def _from_keyword(name: str) -> str:
    return name[:-1] if name.endswith("_") and keyword.iskeyword(name[:-1]) else name


def _read(node: ast.expr, earlier: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name("inf" | "nan" as name):
            return float(name)
        case ast.Name(name):
            return Constant(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_read(operand, earlier)
        case ast.List(items) | ast.Tuple(items):
            return tuple(_read(item, earlier) for item in items)
        case ast.BinOp(left, ast.Add(), right):
            return _read(left, earlier) + _read(right, earlier)
        case ast.BinOp(ast.List(items) as left, ast.Mult(), ast.Constant(int(count))):
            if len(items) * count > _LONGEST_LIST:
                raise ValueError(f"a list may have {_LONGEST_LIST:,} entries")
            return _read(left, earlier) * count
        case ast.Subscript(ast.Name(dtype), sizes):
            shape = _read(sizes, earlier)
            return Tensor(dtype_name(dtype), _whole_numbers(shape if type(shape) is tuple else (shape,)))
        case ast.Call(ast.Name("same" | "like" as relation), [ast.Name(name)], []):
            if (name := _from_keyword(name)) not in earlier:
                raise ValueError(unknown("earlier argument", name, earlier))
            return Same(name) if relation == "same" else _with(earlier[name], values=None)
        case ast.Call(ast.Attribute(tensor, method), given, named):
            options = tuple((one.arg or "", _read(one.value, earlier)) for one in named)
            changes = _changes(method, tuple(_read(one, earlier) for one in given), options)
            return _with(_read(tensor, earlier), **changes)
    raise ValueError("it is not a tensor, a list, a number or a name")


def _changes(method: str, given: tuple[Any, ...], options: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    if method in VALUE_KINDS:
        return {"values": Values(method, given, options)}
    if method == "strides":
        return {method: _whole_numbers(given)}
    if method in ("offset", "storage"):
        (number,) = _whole_numbers(given)
        return {method: number}
    if method in ("cpu", "pinned"):
        return {"place": method}
    raise ValueError(unknown("method", method, ["strides", "offset", "storage", "cpu", "pinned", *VALUE_KINDS]))


def _with(value: Any, **changes: Any) -> Any:
    if type(value) is tuple:
        return tuple(_with(one, **changes) for one in value)
    if not isinstance(value, Tensor):
        raise ValueError("only a tensor, or a list of them, has that")
    if len(changes.get("strides", value.shape)) != len(value.shape):
        raise ValueError("it needs a stride for each dimension")
    return value._replace(**changes)


def _whole_numbers(numbers: tuple[Any, ...]) -> tuple[int, ...]:
    if not all(type(one) is int and one >= 0 for one in numbers):
        raise ValueError("sizes, strides and offsets are whole numbers from 0 up")
    return numbers


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of its storage lie between a tensor's first and its last, with those."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0
