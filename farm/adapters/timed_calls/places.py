"""Reads the code around a call: the loops that it is in, and the variables that its inputs are made from."""

import ast
import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass
class Place:
    """A variable is spelled as in the code, as `n` or `args.dtype`."""

    function: str = ""  # empty at a module's top level
    target: str = ""  # the name or key that the call's result is stored under
    given: list[ast.expr] = field(default_factory=list)  # to the call; nothing, if it is a Timer's method
    keywords: list[str | None] = field(default_factory=list)  # of each of those
    arguments: list[str] = field(default_factory=list)  # of the function
    loops: list[list[str]] = field(default_factory=list)  # the variables of each, from the outermost
    swept: set[str] = field(default_factory=set)  # what those loops go through
    listed: dict[str, list[str]] = field(
        default_factory=dict
    )  # for a loop's variable, those that it stands for in turn
    indices: dict[str, str] = field(default_factory=dict)  # for a list that a loop goes through by index
    tested: list[str] = field(default_factory=list)  # by the conditions around the call
    used: list[str] = field(default_factory=list)  # by the timed code, directly or not
    inputs: dict[str, list[str]] = field(default_factory=dict)  # used to make other values; each with its own sources


@functools.lru_cache(4096)
def place_of(file: str, code: CodeType, instruction: int, is_timers_call: bool) -> Place:
    """Of a timer's own call, only what is to be timed counts, and not how often."""
    _, line, _, column = next(itertools.islice(code.co_positions(), instruction // 2, None))
    path = _calls_in(file).get((line, column))
    if path is None:  # there is no source, or this is no call
        count = code.co_argcount + code.co_kwonlyargcount
        return Place(function="" if "<" in code.co_name else code.co_name, arguments=list(code.co_varnames[:count]))
    start = max(index for index, node in enumerate(path) if isinstance(node, (ast.Module, *_FUNCTIONS)))
    scope, call = path[start], path[-1]
    assert isinstance(call, ast.Call)
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    is_method = is_timers_call and getattr(call.func, "attr", "").endswith(("timeit", "_autorange"))
    place = Place(getattr(scope, "name", ""), _target(path[start:]), [] if is_method else given)
    place.keywords = [*(None for _ in call.args), *(keyword.arg for keyword in call.keywords)]
    walk = _Walk(place, [call.func] if is_method else given[:1] if is_timers_call else given)
    for node, child in reversed(list(itertools.pairwise(path[start:]))):
        walk.leave(node, child)
    counters = {_spelled(node.target) for node in ast.walk(scope) if isinstance(node, ast.AugAssign)}
    place.inputs = {name: sources for name, sources in place.inputs.items() if name not in counters}
    place.tested = [name for name in place.tested if name not in counters]
    return place


class _Walk:
    """Goes backwards from the call, through the assignments that reach it."""

    def __init__(self, place: Place, timed: list[ast.expr]) -> None:
        self._place, self._wanted = place, set[str]()
        self._sources: dict[str, list[str]] = {}
        for node in timed:
            self._want(variables(node), are_inputs=False)
            self._want(_outside_functions(node), are_inputs=True)

    def leave(self, node: ast.AST, child: ast.AST) -> None:
        place = self._place
        for _, block in ast.iter_fields(node):
            if isinstance(child, ast.stmt) and isinstance(block, list) and child in block:
                self._go_back(block[: block.index(child)], is_certain=True)
        if isinstance(node, ast.For) and child is not node.iter:
            self._enter_loop(node, node.target, node.iter)
        elif isinstance(node, _COMPREHENSIONS) and not isinstance(child, ast.comprehension):
            for generator in reversed(node.generators):
                self._enter_loop(node, generator.target, generator.iter)
        elif isinstance(node, ast.While):
            stored = {name for one in node.body for name in _stored(one)}
            place.loops.insert(0, [name for name in variables(node.test) if name in stored])
        elif isinstance(node, ast.If | ast.IfExp):
            place.tested += variables(node.test)
        elif isinstance(node, (ast.Lambda, *_FUNCTIONS)):
            place.arguments[:0] = _arguments(node.args)

    def _enter_loop(self, loop: ast.AST, target: ast.expr, values: ast.expr) -> None:
        names = telling = list(_stored(target))
        is_counted = isinstance(values, ast.Call) and _spelled(values.func) == "enumerate"
        is_counted = is_counted and isinstance(target, ast.Tuple)
        if names and (is_counted or ast.unparse(values).startswith("range(len(")):
            # An index would change whenever a value is put in before it, so what it picks stands for it.
            relevant = {*self._place.used, *variables(values)}
            lists = [one for one in _indexed_by(names[0], loop) if one in relevant or one.endswith(("names", "labels"))]
            self._place.indices |= dict.fromkeys(lists, names[0])
            telling = [*lists, *names[1:]] if lists or is_counted else names
        self._place.loops.insert(0, telling)
        self._place.swept.update(variables(values))
        if isinstance(target, ast.Name) and isinstance(values, ast.List | ast.Tuple):
            self._place.listed[target.id] = list(filter(None, map(_spelled, values.elts)))
        self._wanted -= set(names)
        for name in names:
            self._place.inputs.pop(name, None)

    def _go_back(self, block: list[ast.stmt], is_certain: bool) -> None:
        for statement in reversed(block):
            if isinstance(statement, ast.If | ast.With | ast.Try):
                for part in ("orelse", "body"):
                    self._go_back(getattr(statement, part, []), is_certain and isinstance(statement, ast.With))
                continue
            is_function = isinstance(statement, _FUNCTIONS)
            if not (is_function or isinstance(statement, ast.Assign | ast.AnnAssign)):
                continue
            if stored := self._wanted & set(_stored(statement)):
                self._wanted -= stored if is_certain else set()
                sources = [] if is_function else _outside_functions(statement)
                for name in stored:
                    self._sources.setdefault(name, []).extend(one for one in sources if one != name)
                # What only the timed code reads, such as a block size, is part of the implementation.
                self._want(variables(statement), are_inputs=False)
                self._want(sources, are_inputs=True)

    def _want(self, names: list[str], are_inputs: bool) -> None:
        self._wanted.update(name.partition(".")[0] for name in names)
        self._place.used += names
        for name in names if are_inputs else ():
            self._place.inputs.setdefault(name, self._sources.setdefault(name, []))


def _indexed_by(index: str, loop: ast.AST) -> list[str]:
    found = (node for node in ast.walk(loop) if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load))
    return list(dict.fromkeys(filter(None, (_spelled(node.value) for node in found if _spelled(node.slice) == index))))


def variables(node: ast.AST) -> list[str]:
    """Those that it reads from outside itself, in order."""
    return list(dict.fromkeys(_read(node, enters_functions=True)))


def _outside_functions(node: ast.AST) -> list[str]:
    return list(dict.fromkeys(_read(node, enters_functions=False)))


def _read(node: ast.AST, enters_functions: bool) -> Iterator[str]:
    if isinstance(node, ast.Name | ast.Attribute) and (name := _spelled(node)):
        yield from [name] if isinstance(node.ctx, ast.Load) else []
        return
    own: Iterable[str] = ()
    if isinstance(node, (ast.Lambda, *_FUNCTIONS)):
        if not enters_functions:
            return
        defaults = [name for one in (*node.args.defaults, *node.args.kw_defaults) if one for name in variables(one)]
        yield from defaults
        own = _arguments(node.args)
    elif isinstance(node, _COMPREHENSIONS):
        own = [name for generator in node.generators for name in _stored(generator.target)]
    for child in ast.iter_child_nodes(node):
        yield from (name for name in _read(child, enters_functions) if name.partition(".")[0] not in own)


def _spelled(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = _spelled(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _stored(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _FUNCTIONS):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _stored(child)


def _arguments(given: ast.arguments) -> list[str]:
    every = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
    return [one.arg for one in every if one]


def _target(path: list[ast.AST]) -> str:
    for node, child in reversed(list(itertools.pairwise(path))):
        key: ast.AST | None = None
        if isinstance(node, ast.Dict) and child in node.values:
            key = node.keys[node.values.index(child)]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            key = node.targets[0] if isinstance(node, ast.Assign) else node.target
            key = key.elts[0] if isinstance(key, ast.Tuple) else key
        elif not isinstance(node, (ast.Tuple, ast.List, *_COMPREHENSIONS)):
            continue
        if isinstance(key, ast.Name):
            return key.id
        key = key.slice if isinstance(key, ast.Subscript) else key
        return key.value if isinstance(key, ast.Constant) and isinstance(key.value, str) else ""
    return ""


@functools.cache
def _calls_in(file: str) -> dict[tuple[int | None, int | None], list[ast.AST]]:
    """By where each call ends: the nodes from the module down to it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            paths: list[list[ast.AST]] = [[ast.parse(Path(file).read_bytes())]]
    except (OSError, SyntaxError, ValueError):
        return {}
    calls = {}
    while paths:
        path = paths.pop()
        if isinstance(node := path[-1], ast.Call):
            calls[node.end_lineno, node.end_col_offset] = path
        paths += ([*path, child] for child in ast.iter_child_nodes(node))
    return calls
