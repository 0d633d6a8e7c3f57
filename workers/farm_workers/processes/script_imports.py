"""Watches a script's leading imports: to keep them for its next run, and to tell whether what was kept fits."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType
from typing import Any

from farm.adapters import leading_imports
from farm_workers.processes.libraries import KEPT, PRELOADED, Libraries, installed_files

_DEFINITIONS = (type, FunctionType, BuiltinFunctionType)


@dataclass(frozen=True)
class ImportReport:
    libraries: Libraries
    is_outdated: bool  # what was kept
    conflict: str | None  # which importing that anew would not mend

    @property
    def fits(self) -> bool:
        return not (self.is_outdated or self.conflict)


class ScriptImports:
    def __init__(self) -> None:
        self._libraries = Libraries("", [])
        self._conflict: str | None = None
        leading_imports.watch = self._watch

    def report(self) -> ImportReport:
        if PRELOADED.files and (PRELOADED.are_outdated() or self._libraries.statements != PRELOADED.statements):
            return ImportReport(self._libraries, is_outdated=True, conflict=None)
        return ImportReport(self._libraries, is_outdated=False, conflict=self._conflict)

    @contextmanager
    def _watch(self, statements: str) -> Iterator[None]:
        """Other libraries run in between, and may prepare the ground for a kept one, which is too late here."""
        before = sys.modules.keys() - PRELOADED.files
        spaces = [getattr(one, "__dict__", {}) for one in list(sys.modules.values())] if PRELOADED.files else []
        copies = [dict(space) for space in spaces]
        yield
        modules = [name for name in installed_files(before) if name.partition(".")[0] in KEPT]
        self._libraries = Libraries(statements, modules)
        self._conflict = next(itertools.chain(PRELOADED.differences(), *map(_patches, copies, spaces)), None)


def _patches(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for name, value in before.items():
        if (new := now.get(name)) is not value and issubclass(type(value), _DEFINITIONS) and not _is_torchs(new):
            yield f"another library replaces {before.get('__name__')}.{name}"


def _is_torchs(value: object) -> bool:
    """It wraps some of its own functions when torch.compile is first used."""
    return type(value) is FunctionType and value.__globals__.get("__name__", "").startswith("torch.")
