"""What a host has once it has done a source's setup."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import Distribution
from pathlib import Path

import msgspec

from farm.adapters.extensions import VARIANT_ENVIRONMENT
from farm.adapters.modules import Location
from farm.sources.setups.layers import activated, origin_of


class Prepared(msgspec.Struct, frozen=True):
    python: str
    installed: tuple[str, ...] = ()  # each as a requirement that names it exactly
    homes: tuple[tuple[str, str], ...] = ()  # top-level modules that come before any frozen copy, with their folders
    folder: str | None = None  # of the sources, if they were built

    def applied_to(self, location: Location) -> Location:
        """The benchmark's own package stays the frozen one."""
        homes = {name: home for name, home in self.homes if name != location.module.partition(".")[0]}
        return replace(location, packages=(*(one for one in location.packages if one[0] not in homes), *homes.items()))

    def variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        own = variables.get(VARIANT_ENVIRONMENT, "") + self.python
        return activated(variables, self.python) | {VARIANT_ENVIRONMENT: own}


def pinned(name: str, package: Distribution) -> str:
    if not (origin := origin_of(package)):
        return f"{name}=={package.version}"
    url, control = origin["url"], origin.get("vcs_info")
    url = f"{control['vcs']}+{url}@{control['commit_id']}" if control else url
    return f"{name} @ {url}" + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")


def homes_of(packages: Iterable[Distribution]) -> Iterator[tuple[str, str]]:
    """Not of a namespace package, whose other parts lie elsewhere."""
    for package in packages:
        for top, *inner in (file.parts for file in package.files or ()):
            is_module = not inner and top.endswith((".py", ".so"))
            if (name := top.partition(".")[0]).isidentifier() and (is_module or inner == ["__init__.py"]):
                yield name, str(Path(str(package.locate_file(top))).parent)
