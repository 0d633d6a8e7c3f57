"""A script's first statements, if they only import libraries. None of the user's code has run before those."""

import ast
import gc
import importlib.util
import itertools
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from farm.library_paths import is_installed, is_standard

# It is given their text, and is entered while they run.
watch: Callable[[str], AbstractContextManager[None]] = lambda text: nullcontext()  # noqa: E731


def execute(tree: ast.Module, file: Path, names: dict[str, Any]) -> None:
    leading = list(itertools.takewhile(_only_imports_libraries, tree.body))
    futures = [one for one in leading if isinstance(one, ast.ImportFrom) and one.module == "__future__"]
    first, rest = (
        compile(ast.Module(body, []), file, "exec", dont_inherit=True)
        for body in (leading, [*futures, *tree.body[len(leading) :]])
    )
    drawn = random.getstate()
    with watch("\n".join(ast.unparse(one) for one in leading if not isinstance(one, ast.Expr))), without_collecting():
        exec(first, names)
    random.setstate(drawn)  # or what the script draws would depend on which libraries were loaded already
    exec(rest, names)


@contextmanager
def without_collecting() -> Iterator[None]:
    """Libraries make millions of objects that last. Searching those for garbage takes a tenth of their import."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def _only_imports_libraries(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import(names=names):
            return all(_is_a_library(one.name) for one in names)
        case ast.ImportFrom(module=str(module), level=0):
            return _is_a_library(module)
        case ast.Expr(value=ast.Constant()):
            return True
    return False


def _is_a_library(module: str) -> bool:
    package = module.partition(".")[0]
    try:
        origin = str(getattr(importlib.util.find_spec(package), "origin", None))
    except (ImportError, ValueError):
        return False
    is_pythons = origin in ("built-in", "frozen") or is_standard(origin)
    return is_installed(origin) or (package in sys.stdlib_module_names and is_pythons)
