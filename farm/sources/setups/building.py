"""Runs a build command in a copy of the frozen sources. What it installs goes into a layer of its own."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from farm.sources.bundle import Bundle, contents_of
from farm.sources.revisions import USUAL_HOMES
from farm.sources.setups.commands import SetupFailed, Shell
from farm.sources.setups.installing import uv_program
from farm.sources.setups.layers import Layer, origin_of
from farm.sources.setups.prepared import Prepared, homes_of, pinned

_NOT_FOUND = "exit status 127"


def build(
    command: str, frozen: Bundle, folder: Path, below: Prepared, variables: Mapping[str, str], shell: Shell
) -> Prepared:
    tree, layer = folder / frozen.digest, Layer(folder / "venv", below.python, variables, shell)
    _copy(frozen, tree)
    with suppress(SetupFailed):
        Path(layer.python).with_name("uv").symlink_to(uv_program())
    # The copy is no repository, and must not be taken for part of one above it.
    own = {"SETUPTOOLS_SCM_PRETEND_VERSION": "0"} | layer.variables | {"GIT_CEILING_DIRECTORIES": str(folder)}
    own["PATH"] = os.pathsep.join(
        [str(Path(layer.python).parent), *_programs(below), variables.get("PATH", os.defpath)]
    )
    (script := shell.scratch / "build").write_text(command + "\n")
    with layer.showing(layer.packages_below() if re.search(r"\buv\b", command) else {}):
        failure = shell.run(["/bin/sh", "-e", script], tree, own)
    if failure:
        failure = failure.replace(f"{tree}/", "").replace(f"{shell.scratch}/", "")
        raise SetupFailed(f"the build failed: {_cause_first(failure)}")
    layer.link_programs(below.python)
    packages = layer.packages()
    # Whatever it has made must come before a copy that the worker has installed, which every variant would share.
    homes = dict(below.homes) | dict(homes_of(one for one in packages.values() if origin_of(one)))
    for home in reversed(USUAL_HOMES):
        homes |= {file.name.partition(".")[0]: str(file.parent) for file in (tree / home).glob("*.so")}
    installed = [pinned(name, one) for name, one in packages.items() if not origin_of(one)]
    return Prepared(layer.python, tuple(sorted([*below.installed, *installed])), tuple(homes.items()), str(tree))


def _cause_first(failure: str) -> str:
    """Tables and logs show only the first line."""
    how, _, printed = failure.partition("\n")
    if errors := re.findall(r"(?im)^.*\berror\b.*", printed):
        return f"{errors[0].strip()}\n{failure}"
    if not (printed and how.startswith("exit status")):
        return failure
    advice = ". A script needs `git add`, and Unix line ends" if how == _NOT_FOUND else ""
    return f"{printed.splitlines()[-1].strip()}{advice}\n{failure}"


def _programs(below: Prepared) -> list[str]:
    return [str(Path(below.python).parent)] if "/" in below.python else []


def _copy(frozen: Bundle, tree: Path) -> None:
    """A bundle has no modes, and no times: all get one, so that make takes none for newer than another."""
    now = time.time() - 2
    for name, content in contents_of(frozen).items():
        (file := tree / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(0o755 if content.startswith((b"#!", b"\x7fELF")) else 0o644)
        os.utime(file, (now, now))
