"""`[[variant]]`: the same cases under another revision, interpreter or environment."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from farm.matrix.text import Place
from farm.records import Variant
from farm.sources.resolve import Code
from farm.sources.revisions import resolve_at


@dataclass(frozen=True)
class WantedVariant:
    place: Place
    name: str
    rev: str | None = None
    python: str | None = None
    env: dict[str, str] = field(default_factory=dict)


def against(rev: str) -> list[WantedVariant]:
    place = Place(Path("--against"), "")
    return [WantedVariant(place, "base", rev), WantedVariant(place, "new")]


def freeze_variants(
    wanted: Sequence[WantedVariant], code: Code, folder: Path, sources: Sequence[str], notify: Callable[[str], None]
) -> dict[Variant, Code]:
    """Where any has a revision, the working tree's packages are frozen too, so that the hashes can be compared."""
    codes: dict[str | None, Code] = {} if any(one.rev for one in wanted) else {None: code}
    variants = {}
    for one in wanted:
        if one.rev not in codes:
            with one.place.blamed():
                codes[one.rev] = resolve_at(code, one.rev, folder, sources, notify)
        python = one.python and _interpreter(one.python, folder, one.place, notify)
        variants[Variant(one.name, codes[one.rev].source, python, tuple(sorted(one.env.items())))] = codes[one.rev]
    if len(codes) > 1 and len({one.source.bundle for one in codes.values()}) == 1:
        origin = next(iter(codes.values())).origin
        notify(f"{code.source.module} and what it imports from {origin} are the same in every variant.")
    return variants


def _interpreter(given: str, folder: Path, place: Place, notify: Callable[[str], None]) -> str:
    # Links are not followed: a virtual environment's python is one.
    python = os.path.normpath(folder / os.path.expanduser(given)) if "/" in given else given  # noqa: PTH111
    if not shutil.which(python):
        notify(f"{place / 'python'}: {python} is not on this host, so the workers must have it")
    return python
