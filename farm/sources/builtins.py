"""Benchmarks that installed packages register, and the matrices that lie beside them."""

import importlib.metadata
import importlib.util
from collections.abc import Iterable
from pathlib import Path


def builtin_benchmarks() -> dict[str, tuple[str, str]]:
    """Each name in the entry-point group `farm.benchmarks`, with its module and attribute."""
    entries = importlib.metadata.entry_points(group="farm.benchmarks")
    return {entry.name: (entry.module, entry.attr or entry.name) for entry in sorted(entries, key=lambda e: e.name)}


def builtin_matrices() -> dict[str, Path]:
    """The families' own, and those in the folder `matrices` of a registered benchmark's top-level package."""
    tops = dict.fromkeys(module.partition(".")[0] for module, _ in builtin_benchmarks().values())
    return family_matrices() | _matrices_in([top, "matrices"] for top in tops)


def family_matrices() -> dict[str, Path]:
    """Those beside a registered benchmark's module, which `all` stands for."""
    return _matrices_in(module.split(".")[:-1] or [module] for module, _ in builtin_benchmarks().values())


def _matrices_in(folders: Iterable[list[str]]) -> dict[str, Path]:
    """Every TOML file, by its stem. A folder's first part is a top-level package, which is not imported."""
    matrices: dict[str, Path] = {}
    for top, *inner in folders:
        spec = importlib.util.find_spec(top)
        for location in (spec and spec.submodule_search_locations) or ():
            matrices |= {path.stem: path for path in sorted(Path(location, *inner).glob("*.toml"))}
    return matrices
