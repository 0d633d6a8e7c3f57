"""A layer is a virtual environment that sees another interpreter's packages behind its own, and leaves them alone."""

import importlib.metadata
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from farm.sources.setups.commands import SetupFailed, Shell
from farm.sources.setups.requirements import name_of

_PROBE = """
import json, site, sys
sites = [one for one in (*site.getsitepackages(), site.getusersitepackages()) if one in sys.path]
print(json.dumps({"version": sys.version, "prefix": sys.prefix, "paths": sys.path, "sites": sites}))
"""
_PROBE_S = 120
_OF_AN_INTERPRETER = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "UV_PYTHON", "UV_SYSTEM_PYTHON")


class Interpreter(msgspec.Struct, frozen=True):
    version: str
    prefix: str
    paths: list[str]
    sites: list[str]  # the paths whose .pth files count

    def packages(self) -> list[str]:
        """Their names and versions, as their folders spell them."""
        return sorted(one.name for path in self.paths for one in Path(path).glob("*.*-info"))


def probe(python: str, variables: Mapping[str, str]) -> Interpreter:
    try:
        done = subprocess.run([python, "-P", "-c", _PROBE], env=variables, capture_output=True, timeout=_PROBE_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupFailed(f"the interpreter cannot start: {error}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise SetupFailed(f"the interpreter cannot start: {python} must be Python 3.11 or later\n{said}")
    return msgspec.json.decode(done.stdout.splitlines()[-1], type=Interpreter)


def activated(variables: Mapping[str, str], python: str) -> dict[str, str]:
    """For a layer's interpreter. What was on PYTHONPATH is behind the layer already, and must not come before it."""
    programs = Path(python).parent
    kept = without_interpreter(variables) | {"VIRTUAL_ENV": str(programs.parent)}
    return kept | {"PATH": os.pathsep.join([str(programs), variables.get("PATH", os.defpath)])}


def without_interpreter(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in _OF_AN_INTERPRETER}


def origin_of(package: importlib.metadata.Distribution) -> dict:
    """Empty for one that came from an index."""
    with suppress(ValueError):
        return json.loads(package.read_text("direct_url.json") or "{}")
    return {}


class Layer:
    def __init__(self, folder: Path, python: str, variables: Mapping[str, str], shell: Shell) -> None:
        """Makes it, over `python`."""
        self._below = below = probe(python, variables)
        if failure := shell.run([python, "-m", "venv", "--without-pip", folder], folder.parent, variables):
            raise SetupFailed(f"no virtual environment could be made: {failure}")
        self.python = str(folder / "bin" / "python")
        self.variables = activated(variables, self.python)
        self.site = next(folder.glob("lib/*/site-packages"))
        lines = [*below.paths, *(f"import site; site.addsitedir({one!a})" for one in below.sites)]
        (self.site / "zz_below.pth").write_text("\n".join(lines))  # after those of its own packages
        # Any other pip on PATH would install into the worker's own environment.
        for name in ("pip", "pip3", f"pip{self.site.parent.name.removeprefix('python')}"):
            (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(self.python)} -m pip "$@"\n')
            (folder / "bin" / name).chmod(0o755)

    def link_programs(self, python: str) -> None:
        """Those beside the interpreter below, as activating that would have put them on PATH."""
        programs = Path(self.python).parent
        for program in Path(python).parent.iterdir() if "/" in python and python != sys.executable else ():
            if not os.path.lexists(programs / program.name):
                (programs / program.name).symlink_to(program)

    def packages_below(self) -> dict[str, importlib.metadata.Distribution]:
        return _by_name(self._below.paths)

    def packages(self) -> dict[str, importlib.metadata.Distribution]:
        return _by_name([str(self.site)])

    @contextmanager
    def showing(self, packages: Mapping[str, importlib.metadata.Distribution]) -> Iterator[None]:
        """uv sees only what is in the layer itself, so for a while these packages from below have metadata there.

        It has no dependencies, but for those of extras. So torch stays, though it asks for another Triton.
        """
        folders = [self._show(name, package) for name, package in packages.items()]
        yield
        for folder in folders:
            if (folder / "BELOW").exists():  # else the installer has replaced it
                shutil.rmtree(folder)

    def _show(self, name: str, package: importlib.metadata.Distribution) -> Path:
        metadata = package.metadata
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {metadata['Version']}"]
        lines += [f"Provides-Extra: {one}" for one in metadata.get_all("Provides-Extra") or ()]
        lines += [f"Requires-Dist: {one}" for one in metadata.get_all("Requires-Dist") or () if "extra ==" in one]
        files = {"METADATA": "\n".join(lines), "entry_points.txt": package.read_text("entry_points.txt") or ""}
        files |= {"BELOW": "", "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"}
        (folder := self.site / f"{name.replace('-', '_')}-{metadata['Version']}.dist-info").mkdir()
        files["RECORD"] = "\n".join(f"{folder.name}/{file},," for file in (*files, "RECORD"))
        for file, text in files.items():
            (folder / file).write_text(text + "\n")
        return folder


def _by_name(paths: Collection[str]) -> dict[str, importlib.metadata.Distribution]:
    """The first of each name, which is the one that is imported."""
    found: dict[str, importlib.metadata.Distribution] = {}
    for package in importlib.metadata.distributions(path=list(paths)):
        metadata = package.metadata
        if metadata and "Name" in metadata and "Version" in metadata:
            found.setdefault(name_of(metadata["Name"]), package)
    return found
