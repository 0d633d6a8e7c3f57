"""Lets a measuring process serve a later run: the user's own modules run again, and installed ones stay loaded."""

import gc
import importlib
import os
import sys
import time
from typing import Any

from farm.adapters.modules import LOADED_FIRST, forget_frozen_packages
from farm.library_paths import is_installed, is_standard


class Imports:
    """What has been imported since this was made."""

    def __init__(self, source: str) -> None:
        """The package of the module `source` counts as the user's, wherever it lies."""
        self._package, self._started_ns = source.partition(".")[0], time.time_ns()
        self._before, self._environment = set(sys.modules), dict(os.environ)
        self._path = list(sys.path)

    def forget_own(self) -> bool:
        """Returns False, having done nothing, if something that would stay has changed."""
        new = {name: module for name, module in list(sys.modules.items()) if name not in self._before}
        files = {name: _file_of(module) for name, module in new.items() if name.partition(".")[0] not in LOADED_FIRST}
        own = {name for name, file in files.items() if file and self._is_own(name, file)}
        # Installing a package changes the folder that it goes into.
        kept = [*(file for name, file in files.items() if name not in own), *filter(is_installed, self._path)]
        if any(self._has_changed(file) for file in kept if file and not _is_generated(file)):
            return False
        for name in own:
            del sys.modules[name], new[name]
        sys.path[:] = self._path
        forget_frozen_packages()
        for name in os.environ.keys() - self._environment:
            del os.environ[name]
        os.environ.update(self._environment)
        importlib.invalidate_caches()
        gc.collect()  # their tensors
        return True

    def _is_own(self, name: str, file: str) -> bool:
        is_library = is_installed(file) or is_standard(file)
        return not file.endswith(".so") and (name.partition(".")[0] == self._package or not is_library)

    def _has_changed(self, file: str) -> bool:
        try:
            return os.stat(file).st_ctime_ns >= self._started_ns  # noqa: PTH116, since Path's is slower
        except OSError:
            return True


def _file_of(module: Any) -> str | None:
    """Or a namespace package's folder. It is read from the module's dict, since a lazy one would load otherwise."""
    found = getattr(module, "__dict__", {})
    file = found.get("__file__") or next(iter(getattr(found.get("__path__"), "_path", ())), None)
    return file if isinstance(file, str) else None


def _is_generated(file: str) -> bool:
    """Triton builds these as it goes."""
    return os.path.basename(file).startswith(("__triton_launcher", "cuda_utils"))  # noqa: PTH119
