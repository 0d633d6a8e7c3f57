"""Replaces a function wherever its package holds it."""

import sys
from types import ModuleType


def replace_everywhere(module: ModuleType, name: str, replacement: object) -> None:
    """A package may only pass on a function that the script takes from the module that defines it."""
    original, package = getattr(module, name), module.__name__.partition(".")[0]
    homes = [one for key, one in list(sys.modules.items()) if key.partition(".")[0] == package]
    for home in (*homes, sys.modules.get(getattr(original, "__module__", ""))):
        names = getattr(home, "__dict__", {})
        names.update({key: replacement for key, value in list(names.items()) if value is original})
    setattr(module, name, replacement)
