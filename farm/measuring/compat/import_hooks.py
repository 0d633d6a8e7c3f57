"""Changes a module once the user's code imports it. Importing it sooner would cost seconds, and change their order."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from typing import Any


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
