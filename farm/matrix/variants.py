"""`[[variant]]`: the same cases under another revision, interpreter or environment."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from farm.matrix.text import Place
from farm.records import Setup, Variant
from farm.sources.resolve import Code
from farm.sources.revisions import resolve_at
from farm.sources.setups.requirements import name_of

_NO_SETUP = Setup()


@dataclass(frozen=True)
class WantedVariant:
    place: Place
    name: str
    rev: str | None = None
    python: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    setup: Setup = _NO_SETUP


def against(rev: str) -> list[WantedVariant]:
    place = Place(Path("--against"), "")
    return [WantedVariant(place, "base", rev), WantedVariant(place, "new")]


def freeze_variants(
    wanted: Sequence[WantedVariant],
    code: Code,
    folder: Path,
    sources: Sequence[str],
    notify: Callable[[str], None],
    shared: Setup = _NO_SETUP,
) -> dict[Variant, Code]:
    """Where any has a revision, the working tree's packages are frozen too, so that the hashes can be compared."""
    # By revision, and by whether it is built.
    codes: dict[tuple[str | None, bool], Code] = {} if any(one.rev for one in wanted) else {(None, False): code}
    variants = {}
    for one in wanted:
        if (key := (one.rev, bool(one.setup.build or shared.build))) not in codes:
            with one.place.blamed():
                codes[key] = resolve_at(code, one.rev, folder, sources, notify, is_built=key[1])
        python = one.python and _interpreter(one.python, folder, one.place, notify)
        env, replaced = tuple(sorted(one.env.items())), set(map(name_of, one.setup.requirements))
        requirements = (
            *(text for text in shared.requirements if name_of(text) not in replaced),
            *one.setup.requirements,
        )
        own = with_setup(codes[key], Setup(requirements, one.setup.build or shared.build, python, env))
        variants[Variant(one.name, own.source, python, env)] = own
    if len({rev for rev, _ in codes}) > 1 and len({one.source.bundle for one in codes.values()}) == 1:
        origin = next(iter(codes.values())).origin
        notify(f"{code.source.module} and what it imports from {origin} are the same in every variant.")
    return variants


def with_setup(code: Code, setup: Setup) -> Code:
    return (
        replace(code, source=structs.replace(code.source, setup=setup)) if setup.requirements or setup.build else code
    )


def _interpreter(given: str, folder: Path, place: Place, notify: Callable[[str], None]) -> str:
    # Links are not followed: a virtual environment's python is one.
    python = os.path.normpath(folder / os.path.expanduser(given)) if "/" in given else given  # noqa: PTH111
    if not shutil.which(python):
        notify(f"{place / 'python'}: {python} is not on this host, so the workers must have it")
    return python
