"""The packages of a benchmark's git repository that it imports, by whatever way they are on the path."""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path

from farm.adapters.modules import LOADED_FIRST
from farm.library_paths import is_installed
from farm.sources.discovery import holds_module, imported_names, module_files, needed_files


def with_packages(
    files: set[Path], module: str, root: Path, top: Path, tree: Path, other_homes: Sequence[str] = ()
) -> tuple[set[Path], dict[str, Path]]:
    """These files and those of the packages that they need, and the folder that each package is imported from.

    `tree` is the repository `top`, or a copy of it at some revision.
    """
    files, packages = set(files), {module.partition(".")[0]: root}
    seen = {*packages, *LOADED_FIRST, *sys.stdlib_module_names}
    while names := imported_names(files) - seen:
        seen |= names
        for name in sorted(names):
            if home := _home_of(name, top, tree, root, other_homes):
                packages[name] = home
                for file in module_files(name, home):
                    files |= {file} if file in files else needed_files(file, home)
    return files, packages


def import_roots(name: str) -> list[Path]:
    """The folders that hold a top-level module or package. A namespace package may have several."""
    if (spec := _spec_of(name)) is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return [Path(place).resolve().parent for place in places]


def roots_in(top: Path, name: str) -> list[Path]:
    """Those of its import roots that are the repository's own folders."""
    return [one for one in import_roots(name) if one.is_relative_to(top) and not is_installed_copy(one, top)]


def is_installed_copy(path: Path, top: Path) -> bool:
    """As in a virtual environment that lies inside the repository."""
    return is_installed(str(path.relative_to(top)))


def _home_of(name: str, top: Path, tree: Path, root: Path, others: Sequence[str]) -> Path | None:
    """The repository's own copy comes first, wherever the installed one is from: a wheel, or another checkout."""
    homes = [root, *(tree / one.relative_to(top) for one in roots_in(top, name)), *(tree / folder for folder in others)]
    if regular := next((home for home in homes if holds_module(home, name)), None):
        return regular
    if (spec := _spec_of(name)) and spec.origin:  # a bare folder does not hide an installed package
        return None
    return next((home for home in homes if any(module_files(name, home))), None)


def _spec_of(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
