"""What history and bisect ask of git about commits. Nothing in a repository is written to."""

import re
from collections.abc import Iterable
from pathlib import Path

from farm.errors import BadInput
from farm.sources import git

_HASH = re.compile("[0-9a-f]{40,64}")


def log_of(top: Path, commits: Iterable[str]) -> dict[str, str]:
    """The subjects of those that the repository has, and of their ancestors, by hash. Parents come first."""
    if not (hashes := [one for one in commits if _HASH.fullmatch(one)]):
        return {}
    listing = ("rev-list", "--date-order", "--reverse", "--format=%H %s", "--ignore-missing", "--stdin")
    lines = git.run(top, *listing, stdin="\n".join(hashes)).split("\n")[1::2]  # each follows a line of git's own
    return {commit: subject for commit, _, subject in (line.partition(" ") for line in lines)}


def subject_of(top: Path, commit: str) -> str:
    return git.run(top, "rev-list", "--max-count=1", "--format=%s", commit).partition("\n")[2]


def parents_of(top: Path, commit: str) -> list[str]:
    return git.run(top, "rev-list", "--max-count=1", "--parents", commit).split()[1:]


def merge_base(top: Path, one: str, other: str) -> str | None:
    try:
        return git.run(top, "merge-base", one, other)
    except BadInput:
        return None


def line_between(top: Path, old: str, new: str) -> list[str] | None:
    """From `old` to `new`, by first parents wherever those lead to `old`. None if that is no ancestor."""
    listed = git.run(top, "rev-list", "--ancestry-path", "--parents", f"{old}..{new}", "--").splitlines()
    parents = {commit: others for commit, *others in map(str.split, listed)}
    if new not in parents:
        return None
    line = [new]
    while line[-1] != old:
        line.append(next(parent for parent in parents[line[-1]] if parent == old or parent in parents))
    return line[::-1]
