"""Acts when the user's code imports a module. Importing it sooner would cost seconds, and change their order."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from farm.library_paths import is_installed


def around_library_imports(context: Callable[[str], AbstractContextManager[None]]) -> None:
    """The first try at importing each module of an installed package runs inside `context` of its name."""
    machinery: Any = sys.modules["_frozen_importlib"]
    if not (find_and_load := getattr(machinery, "_find_and_load", None)):  # under import statements and import_module
        return
    tried: set[str] = set()

    def in_context(name: str, *arguments: Any) -> Any:
        if name in sys.modules or name in tried or not _is_a_library(name.partition(".")[0]):
            return find_and_load(name, *arguments)
        tried.add(name)
        with context(name):
            return find_and_load(name, *arguments)

    # Tracebacks and warnings pass over the frames of that file.
    in_context.__code__ = in_context.__code__.replace(co_filename=find_and_load.__code__.co_filename)
    machinery._find_and_load = in_context


@functools.cache
def _is_a_library(package: str) -> bool:
    spec: Any = getattr(sys.modules.get(package), "__spec__", None) or PathFinder.find_spec(package)
    return bool(spec) and any(is_installed(str(one)) for one in (spec.origin, *(spec.submodule_search_locations or ())))


def when_imported(name: str, change: Callable[[Any], None]) -> None:
    if name in sys.modules:
        change(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, change))


def keep_watchers_first() -> None:
    sys.meta_path.sort(key=lambda finder: not isinstance(finder, _Watcher))


class _Watcher:
    def __init__(self, name: str, change: Callable[[Any], None]) -> None:
        self._name, self._change = name, change

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_change(module: Any) -> None:
                execute(module)
                if module.__spec__ is spec:  # an archive's modules share one loader
                    self._change(module)

            spec.loader.exec_module = execute_and_change
        return spec
