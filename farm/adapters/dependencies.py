"""The files that users' code has imported, opened or listed. While none changes, importing it again is needless."""

import builtins
import functools
import io
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

Stamps = dict[str, int | None]  # by path: when it last changed, in nanoseconds, or None if it is missing

_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_UNKNOWN = -1


class Dependencies:
    """It watches from its making to the end of the process. An audit hook would see more, but slow every `id()`."""

    def __init__(self, frozen: str | None) -> None:
        self._frozen, self._started_ns = frozen, time.time_ns()
        self._stamps: Stamps = {folder: _changed_at(folder) for folder in sys.path}  # where a package may be added
        self._modules = set(sys.modules)
        builtins.open = io.open = self._watching(io.open)
        os.listdir, os.scandir = self._watching(os.listdir), self._watching(os.scandir)

    def note_modules(self) -> None:
        """Soon after importing, since a module's file may change later."""
        if len(sys.modules) == len(self._modules):
            return
        modules = dict(sys.modules)
        for name in modules.keys() - self._modules:
            if isinstance(path := getattr(modules[name], "__dict__", {}).get("__file__"), str):
                stamp = _changed_at(path)
                is_doubtful = path.endswith(".py") and (stamp or 0) > self._started_ns  # it may have been read before
                self._stamps.setdefault(path, _UNKNOWN if is_doubtful else stamp)
        self._modules = set(modules)

    def stamps(self) -> Stamps:
        """Without the frozen sources, whose hash stands for them, or temporary files."""
        self.note_modules()
        return {
            path: stamp
            for path, stamp in self._stamps.items()
            if not (self._frozen and path.startswith(self._frozen))
            and not ((stamp or 0) > self._started_ns and _changed_at(path) is None)
        }

    def _watching(self, function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            given = args[0] if args else kwargs.get("file", kwargs.get("path", "."))
            mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
            if isinstance(given, str | os.PathLike) and "r" in str(mode):
                path = os.path.abspath(os.fsdecode(given))  # noqa: PTH100, since Path's is slower
                if path not in self._stamps and not path.startswith(_NOT_FILES):
                    self._stamps[path] = _changed_at(path)
            return function(*args, **kwargs)

        return watched


def is_unchanged(stamps: Mapping[str, int | None]) -> bool:
    return all(_changed_at(path) == stamp for path, stamp in stamps.items())


def _changed_at(path: str) -> int | None:
    try:
        return os.stat(path).st_ctime_ns  # noqa: PTH116, since Path's is slower
    except (OSError, ValueError):
        return None
