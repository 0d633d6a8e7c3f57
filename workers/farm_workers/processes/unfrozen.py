"""Notices the repository's files that a benchmark takes from the working tree, or misses in its frozen copy."""

import io
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from typing import Any

from farm.adapters.modules import CODE_SUFFIXES, LOADED_FIRST
from farm.library_paths import SITE_FOLDERS
from farm.sources import git
from farm_workers.processes.dependencies import Kind

_INSTALLED = (*SITE_FOLDERS, ".egg-info", ".dist-info", "/.git/")
_GENERATED = ("FARM_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TMPDIR")
_MOST_NAMED = 5
_LARGE_BYTES = 2**20  # such data is meant to be read in place


class Unfrozen:
    """It watches the loaders, since a module that is loaded by its path need not enter `sys.modules`."""

    def __init__(self, repository: str, frozen: str, left_out: Sequence[str]) -> None:
        self._top, self._found = Path(repository).resolve(), set[str]()
        self._names_left_out = left_out
        self.follow_copy(frozen)
        self._opened: list[str] = []  # since the last `files`
        self._missed: set[str] = set()
        folders = [frozen, sys.prefix, *filter(None, map(os.environ.get, _GENERATED))]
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
        sys.meta_path.append(self)

    def follow_copy(self, folder: str) -> None:
        """In which the code runs. A script has one of its own."""
        self._frozen = (folder, os.path.realpath(folder))
        self._left_out = {os.path.normpath(Path(top, one)): one for top in self._frozen for one in self._names_left_out}

    def files(self) -> list[str]:
        opened, self._opened = self._opened, []
        live = {path for path in map(self._live, opened) if path and path.is_file()}
        data = {path for path in live if path.suffix not in CODE_SUFFIXES}
        small = {path for path in data if path.stat().st_size < _LARGE_BYTES}
        for path in (live - data) | (small - git.ignored(small)):
            self._note(str(path))
        missed = {self._left_out[path] for path in self._missed if not os.path.lexists(path)}  # or it made its own
        return sorted(self._found | missed)[:_MOST_NAMED]

    def note_read(self, kind: Kind, path: str) -> None:
        if kind == "file":
            self._opened.append(path)
        if kind in ("file", "status", "folder") and self._left_out:
            self._missed |= self._left_out.keys() & {path, *map(str, Path(path).parents)}
        if kind == "folder":
            self._missed |= {one for one in self._left_out if one.rpartition("/")[0] == path}

    def find_spec(self, name: str, folders: Sequence[str] | None, _target: object = None) -> None:
        """As the last finder, it is asked only for a module that was not found. Libraries try many."""
        callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
        if not next((one for one in callers if "importlib" not in one), "").startswith(self._frozen):
            return
        stems = [os.path.normpath(Path(folder, name.rpartition(".")[2])) for folder in folders or sys.path]
        self._missed |= self._left_out.keys() & {*stems, *(f"{stem}.py" for stem in stems)}

    def _watch(self, loader: Any) -> None:
        create = loader.create_module

        def create_module(instance: Any, spec: Any) -> Any:
            self._note(instance.path)
            return create(instance, spec)

        loader.create_module = create_module

    def _note(self, name: str) -> None:
        if path := self._live(name):
            self._found.add(path.relative_to(self._top).as_posix())

    def _live(self, name: str) -> Path | None:
        if any(folder in name for folder in _INSTALLED):
            return None
        path = Path(name).resolve()
        is_live = path.is_relative_to(self._top) and not any(path.is_relative_to(folder) for folder in self._exempt)
        return path if is_live else None
