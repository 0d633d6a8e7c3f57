"""Benchmarks that installed packages register, and the matrices that lie beside them."""

import importlib.metadata
import importlib.util
from pathlib import Path


def builtin_benchmarks() -> dict[str, tuple[str, str]]:
    """Each name in the entry-point group `farm.benchmarks`, with its module and attribute."""
    entries = importlib.metadata.entry_points(group="farm.benchmarks")
    return {entry.name: (entry.module, entry.attr or entry.name) for entry in sorted(entries, key=lambda e: e.name)}


def builtin_matrices() -> dict[str, Path]:
    """Every TOML file beside a registered benchmark's module, by its stem. Nothing is imported to find them."""
    matrices: dict[str, Path] = {}
    for module, _ in builtin_benchmarks().values():
        top, *inner = module.split(".")
        spec = importlib.util.find_spec(top)
        for location in (spec and spec.submodule_search_locations) or ():
            matrices |= {path.stem: path for path in sorted(Path(location, *inner[:-1]).glob("*.toml"))}
    return matrices
