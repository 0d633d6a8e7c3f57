"""Notices code that was imported from the benchmark's repository itself, and not from the frozen copy."""

import io
import os
import sys
from importlib.machinery import ExtensionFileLoader, SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from typing import Any

from farm.adapters.modules import LOADED_FIRST

_INSTALLED = ("site-packages", "dist-packages")
_GENERATED = ("FARM_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TMPDIR")
_MOST_NAMED = 5


class LiveImports:
    """It watches the loaders, since a module that is loaded by its path need not enter `sys.modules`."""

    def __init__(self, repository: str, frozen: str) -> None:
        self._top, self._found = Path(repository).resolve(), set[str]()
        folders = [frozen, *filter(None, map(os.environ.get, _GENERATED))]
        folders += [folder for name in LOADED_FIRST for folder in getattr(sys.modules.get(name), "__path__", ())]
        resolved = (Path(folder).resolve() for folder in folders)
        self._exempt = [folder for folder in resolved if not self._top.is_relative_to(folder)]
        for loader in (SourceFileLoader, SourcelessFileLoader, ExtensionFileLoader):
            self._watch(loader)
        open_code = io.open_code

        def open_noted(path: str) -> Any:  # as runpy does
            self._note(path)
            return open_code(path)

        io.open_code = open_noted

    def files(self) -> list[str]:
        return sorted(self._found)[:_MOST_NAMED]

    def _watch(self, loader: Any) -> None:
        create = loader.create_module

        def create_module(instance: Any, spec: Any) -> Any:
            self._note(instance.path)
            return create(instance, spec)

        loader.create_module = create_module

    def _note(self, name: str) -> None:
        if any(folder in name for folder in _INSTALLED):
            return
        path = Path(name).resolve()
        if path.is_relative_to(self._top) and not any(path.is_relative_to(folder) for folder in self._exempt):
            self._found.add(path.relative_to(self._top).as_posix())
