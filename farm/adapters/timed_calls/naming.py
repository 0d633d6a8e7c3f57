"""Names a timed call as its author would. A name holds no line number, and nothing that the call does not depend on."""

import ast
import enum
import functools
import inspect
import itertools
import re
import sys
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

from farm.adapters.modules import without_secrets
from farm.adapters.perf_report import spelled
from farm.adapters.timed_calls.messages import CallName
from farm.adapters.timed_calls.places import Place, place_of
from farm.adapters.timed_calls.stamps import is_of_this_run
from farm.dtypes import is_dtype
from farm.library_paths import is_standard

_LIBRARIES = ("farm", "farm_workers", "torch", "triton")
_LONGEST_TEXT, _LONGEST_CODE, _LONGEST_SHAPE = 80, 48, 8
_DIGITS, _SWEPT_DIGITS = 3, 6  # of a float that an author wrote, such as a sparsity of 0.03125 in a loop
_PROVIDER = re.compile(r"(^|_)(provider|backend|impl|implementation|method|algo|algorithm|way)(_name)?$")
_A_TIME = re.compile(r"(^|_)[mu]s$")
# How a harness times, prints and saves, which says nothing of what is timed.
_OF_THE_HARNESS = re.compile(
    r"(^|_)(warm_?ups?|reps?|repeats?|iters?|iterations?|runs|trials|quantiles|percentiles|verbose|quiet|debug|overwrite"
    r"|save|print|show|plots?|path|dir|file(name)?|csv|json|device|seed|pid|uuid|run_id|time(stamp)?|date|metric|unit|cupti)(_|$)"
    r"|^_|^[xy]_(name|label)$|^return_mode$|" + _A_TIME.pattern
)
_OF_ANY_RESULT = re.compile(
    r"[mun]?s|t|secs?|seconds|time[sd]?|timings?|lat|latency|latencies|elapsed|duration|cost|perf|res|results?|ret|out"
    r"|measurements?|samples|stats|m|r|med|median|mean|avg|min|max|mid|middle|p?\d\d|gpu|raw|all|total|bench|fn|func|f|"
)
_PAIRS = re.compile(r"([A-Za-z_]\w*)=([^\s,=]+)[\s,]*")
_NO_VALUE = object()


@dataclass(frozen=True)
class _Scope:
    """A function that is on the way to the call, or a module's top level."""

    place: Place
    values: Mapping[str, Any]
    is_in_script: bool

    def value_of(self, name: str) -> Any:
        """Without running any of the user's code. A list that a loop goes through by index gives the item in hand."""
        first, *attributes = name.split(".")
        value = self.values.get(first, _NO_VALUE)
        for attribute in attributes:
            value = _NO_VALUE if isinstance(value, ModuleType) else _fields(value, True).get(attribute, _NO_VALUE)
        at = self.values.get(self.place.indices.get(name, ""))
        if type(at) is not int:
            return value
        return value[at] if isinstance(value, list | tuple) and at < len(value) else at

    @property
    def is_given_the_function(self) -> bool:
        """Whether what it times came from its caller."""
        given = {name for name in self.place.arguments if callable(one := self.value_of(name)) or _is_timer(one)}
        compares_them = len(given) > 1 and _telling_part(self.place.target)
        return bool(given & self.used_arguments) and not compares_them

    @property
    def is_given_inputs(self) -> bool:
        return any(hasattr(type(self.value_of(name)), "shape") for name in self.used_arguments)

    @property
    def used_arguments(self) -> set[str]:
        return {name.partition(".")[0] for name in self.place.used} & set(self.place.arguments)


class Namer:
    def __init__(self, script: str) -> None:
        self._script, self._seen = script, Counter[str]()
        self._first_code: dict[str, str] = {}  # for each name, what its first call timed

    def name(self, frame: FrameType, labels: Any, timer: str, cache: str) -> CallName:
        """`labels` are a Timer's. A name that was given before gets the timed code, and failing that a number."""
        scopes = list(_scopes(frame))
        provider, params = _by_place(scopes) if scopes else ("", {})
        own = [scope.place.function for scope in reversed(scopes) if scope.is_in_script]
        title = next((name for name in own if name not in ("", "main")), "")
        if labels:
            title, provider = (
                str(labels.label or title),
                str(labels.description or provider or _text(labels.stmt)[:_LONGEST_CODE]),
            )
            params = _pairs(without_secrets(str(labels.sub_label))) if labels.sub_label else params
            params |= {"env": _text(str(labels.env))} if labels.env else {}
            params |= {"num_threads": labels.num_threads} if labels.num_threads != 1 else {}
        benchmark, provider = _text(f"{self._script}.{title}" if title else self._script), _text(provider or "call")
        key = repr((benchmark, provider, sorted(params.items())))
        code = _timed_code(scopes[_home(scopes)]) if scopes else ""
        if code != self._first_code.setdefault(key, code) and code and "call" not in params:
            params, key = params | {"call": _text(code)}, key + code
        self._seen[key] += 1
        provider += f" #{self._seen[key]}" if self._seen[key] > 1 else ""
        return CallName(benchmark, provider, params, timer, cache)


def _scopes(innermost: FrameType) -> Iterator[_Scope]:
    frames, is_first = list(_users_frames(innermost)), True
    while frames:
        frame = frames.pop(0)
        code, values = frame.f_code, ChainMap(_locals(frame))
        place = place_of(code.co_filename, code, frame.f_lasti, is_first)
        # A comprehension or a lambda is read as a part of the function around it.
        while code.co_name.startswith("<") and (outer := next((f for f in frames if _holds(f, code)), None)):
            frames.remove(outer)
            values.maps.append(_locals(outer))
            code = outer.f_code
        values.maps.append(frame.f_globals)
        yield _Scope(place, values, frame.f_globals.get("__name__") == "__main__")
        is_first = False


def _holds(frame: FrameType, code: Any) -> bool:
    return any(constant is code for constant in frame.f_code.co_consts)


def _users_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module.partition(".")[0] not in _LIBRARIES and not is_standard(file):
            yield frame
        if module == "__main__" and frame.f_code.co_name == "<module>":
            return
        frame = frame.f_back


def _locals(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a function's frame keeps the copy that it gives, and with it tensors that the script drops."""
    kept = frame.f_locals
    found = dict(kept)
    is_a_copy = isinstance(kept, dict) and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_a_copy and not sys.gettrace() and {"locals", "vars"}.isdisjoint(frame.f_code.co_names):
        kept.clear()
    return found


def _home(scopes: list[_Scope]) -> int:
    """`scopes` go outwards. The call's place is the first that is not merely handed what it times."""
    return next((index for index, one in enumerate(scopes) if not one.is_given_the_function), len(scopes) - 1)


def _by_place(scopes: list[_Scope]) -> tuple[str, dict[str, Any]]:
    home, last = _home(scopes), len(scopes) - 1
    maker = next((index for index in range(home, last) if not scopes[index].is_given_inputs), last)
    params, rivals = _parameters(scopes, maker)
    *inner, target = (_telling_part(scope.place.target) for scope in scopes[: home + 1])
    named = [key for key in reversed(params) if _PROVIDER.search(key) and isinstance(params[key], str)]
    if chosen := next((key for key in (*named, *reversed(rivals)) if key in params), None):
        provider, inner = params.pop(chosen), [*inner, target]
        params = {key: value for key, value in params.items() if key not in named or value != provider}
    else:
        provider = target or _timed_code(scopes[home])
    call = ".".join(filter(None, reversed(inner)))
    return str(provider), params | ({"call": call} if call else {})


def _parameters(scopes: list[_Scope], maker: int) -> tuple[dict[str, Any], list[str]]:
    """With those of them that stand for the timed function. Inputs are made no further out than in `maker`."""
    params: dict[str, Any] = {}
    rivals: list[str] = []
    # A list that is swept would change every name when a value is added to it.
    swept = [value for scope in scopes for value in map(scope.value_of, scope.place.swept) if _is_sequence(value)]
    sweeps = [plain for plain in map(_plain, swept) if plain is not _NO_VALUE]
    for depth, scope in enumerate(reversed(scopes)):
        index = len(scopes) - 1 - depth
        origins = _origins(scopes[index + 1].place, scope.place) if depth else {}
        for key, value, is_rival in _values(scope, with_inputs=index <= maker):
            if value in sweeps and not any(key in names for names in scope.place.loops):
                continue
            if _is_hidden(key, value) or is_of_this_run(value):
                continue
            # A value that is passed on under another name stands once.
            if (origin := origins.get(key, key)) != key and params.get(origin, _NO_VALUE) == value:
                if origin in rivals or _PROVIDER.search(origin):
                    continue
                del params[origin]
            params[key if params.get(key, value) == value else f"{key}_{depth}"] = value
            rivals += [key] if is_rival else []
    return params, rivals


def _is_hidden(key: str, value: Any) -> bool:
    return without_secrets(str(value), key if isinstance(value, str) else "") != str(value)


def _origins(caller: Place, callee: Place) -> dict[str, str]:
    """For each argument that is given as a variable, the last part of its name."""
    own = [name for name in callee.arguments if name not in ("self", "cls")]
    pairs = zip(caller.keywords, caller.given, itertools.chain(own, itertools.repeat("")), strict=False)
    given = {keyword or name: node for keyword, node, name in pairs if isinstance(node, ast.Name | ast.Attribute)}
    return {name: ast.unparse(node).rpartition(".")[2] for name, node in given.items()}


def _values(scope: _Scope, with_inputs: bool) -> Iterator[tuple[str, Any, bool]]:
    """Each with whether it names the function that is timed."""
    place = scope.place
    arguments = [name for name in place.arguments if not _OF_THE_HARNESS.search(name)]
    yield from _bound_together(scope, arguments, is_loop=False)
    for names in place.loops:
        yield from _bound_together(scope, [name for name in names if not _A_TIME.search(name)], is_loop=True)
    if not with_inputs:
        return
    bound = {*place.arguments, *(name for names in place.loops for name in names)}
    for name in dict.fromkeys([*place.inputs, *place.tested]):
        key, value = name.rpartition(".")[2], _plain(scope.value_of(name))
        is_derived = any(_plain(scope.value_of(source)) is not _NO_VALUE for source in place.inputs.get(name, ()))
        is_a_choice = name in place.inputs or _PROVIDER.search(key)
        if value is not _NO_VALUE and is_a_choice and not (is_derived or name in bound or _OF_THE_HARNESS.search(key)):
            yield key, value, False


def _bound_together(scope: _Scope, names: list[str], is_loop: bool) -> Iterator[tuple[str, Any, bool]]:
    values = {name: scope.value_of(name) for name in names if name != "_"}
    functions = [name for name, value in values.items() if callable(value)]
    is_timed = len(functions) == 1 and any(name.partition(".")[0] in functions for name in scope.place.used)
    label = next((name for name, value in values.items() if isinstance(value, str) and _is_label(name)), None)
    for name, value in values.items():
        if (plain := _plain(value, _SWEPT_DIGITS if is_loop else _DIGITS)) is not _NO_VALUE:
            yield name, plain, is_timed and name == label
        elif is_loop and not label and (listed := _listed_as(scope, name)):
            yield name, listed, any(used.partition(".")[0] == name for used in scope.place.used[:1])
        elif callable(value):
            own = getattr(value.func if isinstance(value, functools.partial) else value, "__name__", None)
            if is_loop and not label and own != "<lambda>":
                yield name, str(own or type(value).__name__), name in scope.place.used[:1]
            if is_loop and not label and isinstance(value, functools.partial):
                yield from _flattened({"args": value.args, **value.keywords}, takes_dicts=True)
        elif is_loop and hasattr(type(value), "shape"):
            yield name, spelled(tuple(value.shape)), False
        elif is_loop:
            yield from _flattened(value if isinstance(value, dict) else dict(_fields(value, True)), takes_dicts=True)
        else:
            yield from _flattened(value, takes_dicts=name.endswith(("kwargs", "config", "params", "case")))


def _listed_as(scope: _Scope, name: str) -> str | None:
    """`old` or `new`, in `for wrapper in (old, new)`. A tensor is known by its shape, and a function by its name."""
    value = scope.value_of(name)
    if hasattr(type(value), "shape") or inspect.isroutine(value) or _fields(value, False) or isinstance(value, dict):
        return None
    return next((one for one in scope.place.listed.get(name, ()) if scope.value_of(one) is value), None)


def _is_label(name: str) -> bool:
    is_a_title = name in ("k", "key", "tag", "desc", "description", "title")
    return is_a_title or name.endswith(("name", "names", "label", "labels")) or bool(_PROVIDER.search(name))


def _flattened(value: Any, takes_dicts: bool, depth: int = 2) -> Iterator[tuple[str, Any, bool]]:
    fields = value if takes_dicts and isinstance(value, dict) else _fields(value, False)
    for key, item in fields.items():
        if not isinstance(key, str) or _OF_THE_HARNESS.search(key):
            continue
        if (plain := _plain(item)) is not _NO_VALUE:
            yield _text(key), plain, False
        elif depth > 1:
            yield from _flattened(item, True, depth - 1)


def _fields(value: Any, of_any_object: bool) -> Mapping[str, Any]:
    """Those of a record. Parsed arguments are no record, since most of them are not about the call."""
    kind = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return dict(zip(kind._fields, value, strict=False))
    if hasattr(kind, "__dataclass_fields__"):
        return {name: getattr(value, name, None) for name in kind.__dataclass_fields__}
    is_record = isinstance(value, SimpleNamespace)
    return getattr(value, "__dict__", {}) if of_any_object or is_record else {}


def _plain(value: Any, digits: int = _DIGITS) -> Any:
    """As a parameter's value, if it is one that an author would name a case by."""
    if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0:
        value = value.item()
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, int) or is_dtype(value):
        return spelled(value)
    if isinstance(value, float):  # one with more digits was measured or drawn
        return spelled(value) if float(f"{value:.{digits}g}") == value else _NO_VALUE
    if isinstance(value, str):
        is_plain = value.isprintable() and len(value) <= _LONGEST_TEXT and not value.startswith(("/", "cuda:"))
        return str(value) if is_plain else _NO_VALUE
    if _is_sequence(value) and len(value) > _LONGEST_SHAPE and all(type(item) is int for item in value):
        return f"{len(value)} values of sum {sum(value)}"  # as the lengths of a batch's sequences
    if _is_sequence(value) and 0 < len(value) <= _LONGEST_SHAPE:
        items = [_NO_VALUE if isinstance(one, list) else _plain(one) for one in value]
        is_a_shape = isinstance(value, tuple) or all(type(item) is int for item in items)
        return items if is_a_shape and all(item is not _NO_VALUE for item in items) else _NO_VALUE
    return _NO_VALUE


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) and not hasattr(value, "_fields")


def _is_timer(value: Any) -> bool:
    return hasattr(type(value), "blocked_autorange")


def _telling_part(name: str) -> str:
    """`torch` of `torch_ms`, and nothing of `median_ms`."""
    return "_".join(word for word in name.split("_") if not _OF_ANY_RESULT.fullmatch(word.lower()))


def _timed_code(scope: _Scope) -> str:
    if not (given := scope.place.given):
        return ""
    functions = (one for one in given if isinstance(one, ast.Lambda) or callable(scope.value_of(ast.unparse(one))))
    node = next(functions, given[0])
    if isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith("partial"):
        node = node.args[0]
    node = node.body if isinstance(node, ast.Lambda) else node
    text = ast.unparse(node)
    if len(text) > _LONGEST_CODE and isinstance(node, ast.Call):
        text = ast.unparse(node.func)
    return text[:_LONGEST_CODE] if _telling_part(text) or scope.place.function in ("", "main") else scope.place.function


def _pairs(sub_label: str) -> dict[str, Any]:
    """`n=64` is a parameter, which can be sorted and plotted."""
    pairs = _PAIRS.findall(sub_label)
    if _PAIRS.sub("", sub_label) or len(dict(pairs)) < len(pairs):
        return {"sub_label": _text(sub_label)}
    return {key: int(text) if re.fullmatch(r"[1-9][0-9]{0,15}|0", text) else _text(text, key) for key, text in pairs}


def _text(text: str, name: str = "") -> str:
    return without_secrets(text, name).encode(errors="replace").decode()
