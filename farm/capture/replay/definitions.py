"""Imports the module that defines a custom operator or a Triton kernel."""

import ast
import functools
import importlib
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from farm.api import Skip

_REGISTERING = ("custom_op", "triton_op", "define", "impl")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def load(module: str, folder: Path | None, is_script: bool) -> ModuleType:
    if folder and str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        if is_script and folder:
            return _definitions_of(folder.joinpath(*module.split(".")).with_suffix(".py"), module)
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Skip(f"this worker cannot import {error.name}, which defining it needs") from None


@functools.cache
def _definitions_of(file: Path, name: str) -> ModuleType:
    """Importing a program would train its model. So only its operators, its kernels and what those name are run."""
    statements = ast.parse(file.read_bytes(), file).body
    binders = defaultdict(list)
    for statement in statements:
        for bound in _bound_by(statement):
            binders[bound].append(statement)
    needed = [statement for statement in statements if _defines(statement)]
    for statement in needed:  # which grows
        needed += {one for used in _used_by(statement) for one in binders[used]}.difference(needed)
    module = sys.modules[f"farm_script_{name}"] = ModuleType(f"farm_script_{name}")
    module.__file__, module.__package__ = str(file), name.rpartition(".")[0]
    kept = ast.Module([statement for statement in statements if statement in needed], [])
    exec(compile(kept, file, "exec", dont_inherit=True), vars(module))
    return module


def _defines(statement: ast.stmt) -> bool:
    """An operator, one of its parts or a kernel."""
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or statement.names[0].name == "*"
    if isinstance(statement, ast.FunctionDef):
        calls = statement.decorator_list
    elif isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call):
        calls = [statement.value]
    else:
        return False
    names = (ast.unparse(one).partition("(")[0].rpartition(".")[2] for one in calls)
    return any(name in (*_REGISTERING, "jit", "register_fake", "register_kernel") for name in names)


def _bound_by(statement: ast.stmt) -> Iterator[str]:
    """A loop, or the block under `if __name__ == "__main__"`, is the program's own work."""
    if isinstance(statement, _DEFINITIONS):
        yield statement.name
    elif isinstance(statement, ast.Import | ast.ImportFrom):
        yield from (one.asname or one.name.partition(".")[0] for one in statement.names)
    elif isinstance(statement, ast.Assign | ast.AnnAssign):
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        yield from (node.id for node in names if isinstance(node.ctx, ast.Store))
    elif isinstance(statement, ast.Try) or (
        isinstance(statement, ast.If) and "__main__" not in ast.unparse(statement.test)
    ):
        yield from (name for inner in (*statement.body, *statement.orelse) for name in _bound_by(inner))


def _used_by(statement: ast.stmt) -> set[str]:
    """The module's names. A function's parameter `x` is not the program's tensor `x`."""
    tables, used = [symtable.symtable(ast.unparse(statement), "", "exec")], set[str]()
    for table in tables:  # which grows
        tables += table.get_children()
        used |= {one.get_name() for one in table.get_symbols() if one.is_global() and one.is_referenced()}
    return used
