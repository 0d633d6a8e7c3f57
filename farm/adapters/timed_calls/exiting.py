"""What Python does when a script ends, so that its files are whole. A measuring process never exits in that way."""

import atexit
import gc
import io
import sys
import threading
from contextlib import suppress
from types import ModuleType
from typing import Any


def forget_exit_functions() -> None:
    """So that only the script's own run at its end."""
    atexit._clear()


def run_exit_functions() -> None:
    atexit._run_exitfuncs()


def finish_files(folder: str) -> None:
    """An archive or a compressed file is whole only once it is closed, as it is when its last reference goes."""
    _flush_all()  # first, since a cycle's objects are finalized in any order
    spaces = [getattr(module, "__dict__", {}) for module in reversed(list(sys.modules.values()))]
    own = [names for names in spaces if str(names.get("__file__")).startswith(f"{folder}/")]
    threading.excepthook = lambda _: None  # Python would have stopped the daemon threads by now
    for names in sorted(own, key=lambda names: names.get("__name__") != "__main__"):
        _clear(names)
    gc.collect()
    _flush_all()


def _clear(names: dict[str, Any]) -> None:
    """The newest go first, since a finalizer may need what was defined before its object."""
    for name in reversed(list(names)):
        if not (name.startswith("__") or issubclass(type(names.get(name)), ModuleType)):
            names[name] = None


def _flush_all() -> None:
    for one in gc.get_objects():
        if issubclass(type(one), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(OSError, ValueError):
                one.flush()
