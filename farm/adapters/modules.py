"""Imports a benchmark. Only child processes do this, since it runs the user's code."""

import ast
import hashlib
import importlib
import importlib.util
import linecache
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from farm.adapters import leading_imports
from farm.errors import BadInput
from farm.host.secrets import HIDDEN, is_secret, text_without_secrets
from farm.measuring.compat.import_hooks import keep_watchers_first

Decorators = Mapping[str, Callable[[Any], Any]]  # by the name of a function

NATIVE_SUFFIXES = frozenset({".cu", ".cuh", ".h", ".hpp", ".c", ".cc", ".cpp", ".inl", ".ptx"})
CODE_SUFFIXES = NATIVE_SUFFIXES | {".py", ".so"}
LOADED_FIRST = ("farm", "farm_workers", "torch", "triton")  # before any benchmark, so no frozen copy can replace them

_script_arguments: list[str] = []  # of the one that this process runs, which may change `sys.argv`


@dataclass(frozen=True)
class Location:
    """Where a module is on this host."""

    module: str
    folder: str | None = None  # of its frozen sources; None if it is installed
    root: str = ""  # the folder in that from which it is imported
    packages: Sequence[Sequence[str]] = ()  # top-level names, each with its own folder in that
    repository: str | None = None  # the working tree that it was frozen from
    runs_as: str | None = None  # as in `records.Source`
    left_out: Sequence[str] = ()  # likewise
    # For a script:
    arguments: Sequence[str] = ()
    timed_by: Sequence[str] = ()
    directory: str | None = None  # the working directory, if it is not the root
    plot: str | None = None  # as in `records.Source`

    @property
    def name(self) -> str:
        return self.module.rpartition(".")[2]


class _FrozenFirst:
    """A package that is installed in editable mode may have a finder that comes before `sys.path`."""

    def __init__(self, homes: dict[str, str]) -> None:
        self._homes = homes

    def find_spec(self, name: str, path: Sequence[str] | None = None, _target: object = None) -> ModuleSpec | None:
        if (home := self._homes.get(name.partition(".")[0])) is None:
            return None
        if spec := PathFinder.find_spec(name, path or [home]):
            if spec.origin is None:  # a namespace package, whose path would otherwise follow `sys.path` again
                own = list(spec.submodule_search_locations or ())
                others = PathFinder.find_spec(name) if path is None else None
                spec.submodule_search_locations = [*own, *((others and others.submodule_search_locations) or ())]
            return spec
        raise ModuleNotFoundError(f"No module named {name!r} in this variant's sources", name=name)


def forget_frozen_packages() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _FrozenFirst)]


def import_module(location: Location, as_main: bool = False, decorators: Decorators | None = None) -> ModuleType:
    """A script's top-level functions get the `decorators`."""
    module = location.module
    if location.folder is None:
        return importlib.import_module(module)
    root = str(Path(location.folder, location.root))
    os.chdir(location.directory or root)
    sys.path.insert(0, root)
    homes = {name: str(Path(location.folder, home)) for name, home in location.packages if name not in sys.modules}
    file = Path(root, f"{module}.py")
    script = file if file.is_file() else Path(root, f"{module.replace('.', '/')}.py")
    if location.runs_as and str(script.parent) != root:  # it lies in a package, and Python looks beside it all the same
        sys.path.insert(0, str(script.parent))
        homes = {name: home for name, home in homes.items() if not Path(script.parent, f"{name}.py").is_file()}
    if homes:
        sys.meta_path.insert(0, _FrozenFirst(homes))
        keep_watchers_first()
    if as_main:
        return _run_as_main(script, location.arguments, decorators or {})
    if not file.is_file():
        return importlib.import_module(module)
    # A file may be named like a module that is loaded already, such as copy.py.
    name = f"farm_user_{module}".replace(".", "_") if module in sys.modules or "." in module else module
    return import_file(name, file)


def _run_as_main(file: Path, arguments: Sequence[str], decorators: Decorators) -> ModuleType:
    tree = ast.parse(file.read_bytes(), file)
    for name in decorators:
        found = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == name]
        if not found:
            raise BadInput(f"--timed-by: {file.name} does not define {name}; name the module that does")
        tree.body.insert(tree.body.index(found[-1]) + 1, ast.parse(f"{name} = __farm__[{name!r}]({name})").body[0])
    sys.argv, _script_arguments[:] = [str(file), *arguments], arguments
    sys.modules["__main__"] = main = ModuleType("__main__")
    vars(main).update(__file__=str(file), __farm__=decorators)
    leading_imports.execute(tree, file, vars(main))
    return main


def without_secrets(text: str, name: str = "") -> str:
    """For a value of this process's script, which may have a name."""
    return HIDDEN if is_secret(name, text) else text_without_secrets(text, (), _script_arguments)


def module_from_text(name: str, text: str) -> ModuleType:
    """Tracebacks and Triton can read its source."""
    file = f"<{name} {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    sys.modules[name] = module = ModuleType(name)
    exec(compile(text, file, "exec"), vars(module))
    return module


def import_file(name: str, file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def installed_source_hash(module: ModuleType) -> str:
    """Hashes the code of an installed benchmark: its module, or all of its top-level package."""
    package = sys.modules[module.__name__.partition(".")[0]]
    found = {
        path.relative_to(folder).as_posix(): path
        for folder in getattr(package, "__path__", ())
        for path in Path(folder).rglob("*")
        if path.suffix in CODE_SUFFIXES and path.is_file()
    }
    digest = hashlib.sha256()
    for name, path in sorted((found or {module.__name__: Path(module.__file__ or "")}).items()):
        digest.update(name.encode(errors="replace") + b"\0" + path.read_bytes())
    return digest.hexdigest()[:32]
