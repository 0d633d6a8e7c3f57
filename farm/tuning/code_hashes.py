"""Hashes of a function and of those that it calls, which tell whether a kernel has changed since it was tuned."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from farm.tuning.kernels import LIBRARIES, is_kernel, python_function


def code_hashes(function: Any) -> dict[str, list[str]]:
    """By name, which several may share. Decorators, comments, docstrings and layout do not count."""
    hashes: dict[str, list[str]] = {}
    seen, waiting = set[FunctionType](), list(_functions_in(function))
    while waiting:
        if (one := waiting.pop()) in seen:
            continue
        seen.add(one)
        with suppress(OSError, TypeError, SyntaxError, ValueError):  # it has no source, or none that stands alone
            (tree,) = ast.parse(textwrap.dedent(inspect.getsource(one))).body
            if isinstance(tree, ast.FunctionDef):
                hashes.setdefault(one.__qualname__, []).append(_hash(tree))
            waiting += (found for value in _named_in(tree, one) for found in _functions_in(value))
    return hashes


def _hash(tree: ast.FunctionDef) -> str:
    """Nor do the defaults, since pasting a winner there is no change to the kernel."""
    arguments = [one.arg for one in ast.walk(tree.args) if isinstance(one, ast.arg)]
    body = map(ast.unparse, tree.body[ast.get_docstring(tree) is not None :])
    return hashlib.sha256("\n".join([*arguments, *body]).encode()).hexdigest()[:16]


def _named_in(tree: ast.AST, function: FunctionType) -> Iterator[Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = function.__globals__ | {name: cell.cell_contents for name, cell in cells}

    def value_of(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute) and issubclass(type(owner := value_of(node.value)), ModuleType):
            return vars(owner).get(node.attr)
        return scope.get(node.id) if isinstance(node, ast.Name) else None

    body = tree.body if isinstance(tree, ast.FunctionDef) else [tree]
    return (value_of(node) for statement in body for node in ast.walk(statement))


def _functions_in(value: Any) -> Iterator[FunctionType]:
    """A class stands for its methods, as an autograd function does."""
    if issubclass(type(value), type) and _is_users(value):
        members = (getattr(one, "__func__", one) for one in vars(value).values() if not isinstance(one, type))
        yield from (function for member in members for function in _functions_in(member))
    elif is_kernel(value) or type(value).__name__ in ("function", "partial", "_lru_cache_wrapper"):
        function = python_function(value)
        if isinstance(function, FunctionType) and _is_users(function):
            yield function


def _is_users(value: Any) -> bool:
    return str(value.__module__).partition(".")[0] not in LIBRARIES
