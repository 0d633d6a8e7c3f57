"""Replaces a function as its module is imported, so that the script's own imports keep their order."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Patch = Callable[[ModuleType], None]


def when_imported(name: str, patch: Patch) -> None:
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, patch))


def replace_everywhere(module: ModuleType, name: str, replacement: object) -> None:
    """A package may only pass on a function that the script takes from the module that defines it."""
    original, package = getattr(module, name), module.__name__.partition(".")[0]
    homes = [one for key, one in list(sys.modules.items()) if key.partition(".")[0] == package]
    for home in (*homes, sys.modules.get(getattr(original, "__module__", ""))):
        names = getattr(home, "__dict__", {})
        names.update({key: replacement for key, value in list(names.items()) if value is original})
    setattr(module, name, replacement)


def keep_watchers_first() -> None:
    sys.meta_path.sort(key=lambda finder: not isinstance(finder, _Watcher))


class _Watcher:
    def __init__(self, name: str, patch: Patch) -> None:
        self._name, self._patch = name, patch

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            loader: Any = _Patching(spec.loader, self._patch)
            spec.loader = loader
        return spec


class _Patching:
    def __init__(self, loader: Any, patch: Patch) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._patch(module)
