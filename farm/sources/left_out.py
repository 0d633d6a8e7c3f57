"""What lies beside the frozen files and was not frozen, so that a worker can tell when a benchmark misses it."""

import os
from pathlib import Path

from farm.sources import git

_MOST = 2000
_NEVER_NEEDED = ("__pycache__", ".parquet", ".md", ".rst")


def left_out(files: set[Path], top: Path, repository: Path) -> tuple[str, ...]:
    """By their paths from `top`, the nearest first. A folder with no frozen file stands for all that is in it."""
    inside = (file for file in files if file.is_relative_to(repository))
    folders = {folder for parent in {file.parent for file in inside} for folder in (parent, *parent.parents)}
    folders = {folder for folder in folders if folder.is_relative_to(repository)}
    others = {entry for folder in folders for entry in folder.iterdir()} - files - folders
    others = {one for one in others if not (one.name.startswith(".") or one.name.endswith(_NEVER_NEEDED))}
    names = (os.path.relpath(one, top) for one in others - git.ignored(others))
    return tuple(
        sorted((name for name in names if name.isprintable()), key=lambda name: (name.count("../"), name))[:_MOST]
    )
