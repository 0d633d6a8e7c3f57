"""Watches what a script imports as it starts: to keep that for its next run, and to tell if what was kept fits."""

import builtins
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

from farm.adapters.modules import LOADED_FIRST
from farm_workers.processes.dependencies import is_installed
from farm_workers.processes.libraries import PRELOADED, Libraries, installed_files


@dataclass(frozen=True)
class ImportReport:
    libraries: Libraries
    # Why the script must start again in a plain process. Importing its libraries anew mends only the first.
    misfit: Literal["outdated", "configured"] | None


class ScriptImports:
    def __init__(self) -> None:
        self._before = sys.modules.keys() - PRELOADED.files
        self._asked: set[tuple[str, str]] = set()
        self._kernel_packages: set[str] = set()
        self._import, builtins.__import__ = builtins.__import__, self._noting  # no hook sees a module that is loaded

    def report(self) -> ImportReport:
        """Ends the watch."""
        if builtins.__import__ == self._noting:
            builtins.__import__ = self._import
        files = installed_files(self._before)
        packages = {name.partition(".")[0] for name in files}
        asked = sorted(one for one in self._asked if one[1].partition(".")[0] in packages)
        libraries = Libraries(asked, list(files), sorted(self._kernel_packages.difference(LOADED_FIRST)))
        # A library that the script no longer imports may have changed others as it loaded.
        if PRELOADED.are_outdated() or not self._asked.issuperset(PRELOADED.asked):
            return ImportReport(libraries, "outdated")
        return ImportReport(libraries, "configured" if PRELOADED.would_differ_now() else None)

    def _noting(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if globals and not level:
            importer, file = str(globals.get("__name__")), str(globals.get("__file__"))
            package = importer.partition(".")[0]
            if is_installed(file):
                self._kernel_packages.update([package] if name.partition(".")[0] == "triton" else [])
            elif file.startswith("/") and package not in LOADED_FIRST and package not in sys.stdlib_module_names:
                self._asked.update((importer, one) for one in (name, *(f"{name}.{part}" for part in fromlist or ())))
        try:
            return self._import(name, globals, locals, fromlist or (), level)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # as `python` would show it
            raise
