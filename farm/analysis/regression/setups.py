"""How the required packages and the build commands of two sets of rows differ."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from farm.sources.setups.requirements import name_of, version_of
from farm.text.words import shortened, some_of

_MOST_PACKAGES = 8


def setup_changes(base: pa.Table, new: pa.Table) -> list[str]:
    """A side whose install failed has no packages to name."""
    changes = []
    before, after = _versions(base), _versions(new)
    if before is not None and after is not None:
        changes = [
            f"{name}: {_spelled(before[name], 'not required')} → {_spelled(after[name], 'not required')}"
            for name in sorted(before.keys() | after.keys())
            if before[name] != after[name]
        ]
        changes = [some_of(changes, _MOST_PACKAGES, "; ")] if changes else []
    old, now = (set(table["build"].drop_null().unique().to_pylist()) for table in (base, new))
    return changes + [f"build: {_spelled(old, 'none')} → {_spelled(now, 'none')}"] * (old != now)


def _versions(table: pa.Table) -> dict[str, set[str]] | None:
    installed = pc.list_flatten(table["installed"]).drop_null().unique().to_pylist()
    versions = defaultdict(set)
    for one in installed:
        versions[name_of(one)].add(version_of(one))
    return versions if installed or table["requirements"].null_count == len(table) else None


def _spelled(texts: set[str], otherwise: str) -> str:
    return some_of(shortened(" ".join(text.split()), 120) for text in sorted(texts)) or otherwise
