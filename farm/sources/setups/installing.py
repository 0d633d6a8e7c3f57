"""Installs requirements with uv, into a layer."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from farm.sources.setups.commands import SetupFailed, Shell
from farm.sources.setups.layers import Layer, origin_of
from farm.sources.setups.prepared import Prepared, homes_of, pinned
from farm.sources.setups.requirements import name_of

_OF_CUDA = ("nvidia-", "cuda-")
_KEEPS_TORCH = "The worker's torch, {}, stays unless the requirements name another."


def uv_program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        raise SetupFailed("the install failed: farm's own environment lacks the package uv") from None


def install(
    requirements: Sequence[str], folder: Path, python: str, variables: Mapping[str, str], shell: Shell
) -> Prepared:
    layer, named = Layer(folder / "venv", python, variables, shell), set(map(name_of, requirements))
    below = layer.packages_below()
    shown = {
        name: package
        for name, package in below.items()
        # A checkout is not the release whose number it has, and a torch looks for CUDA's libraries beside itself.
        if not (name in named and origin_of(package).get("dir_info", {}).get("editable"))
        and not ("torch" in named and name.startswith(_OF_CUDA) and name not in named)
    }
    kept = f"torch=={below['torch'].version}" if "torch" in below and "torch" not in named else ""
    with layer.showing(shown):
        failure = _run_uv(layer, requirements, kept, shell)
    if failure:
        hint = f"\n{_KEEPS_TORCH.format(below['torch'].version)}" if kept and "torch==" in failure else ""
        raise SetupFailed(f"the install failed: {_cause(failure)}\n{failure}{hint}")
    layer.link_programs(python)
    own = layer.packages()
    recorded = {name: below[name] for name in named & below.keys()} | own
    installed = (
        pinned(name, one) if name in own else f"{name}=={one.version}" for name, one in sorted(recorded.items())
    )
    return Prepared(layer.python, tuple(installed), tuple(homes_of(own[name] for name in sorted(named & own.keys()))))


def _run_uv(layer: Layer, requirements: Sequence[str], constraints: str, shell: Shell) -> str | None:
    """A source package that needs torch to be built gets the one that it will run with, not one of its own."""
    # In files, since anyone can read a process's arguments.
    files = {"requirements": "\n".join(requirements), "constraints": constraints, "build-constraints": "torch<0"}
    command = [uv_program(), "pip", "install", "--python", layer.python, "--color", "never", "--no-progress"]
    for option, text in files.items():
        (shell.scratch / f"{option}.txt").write_text(text + "\n")
        command += [f"--{option}", f"{option}.txt"] if text else []
    variables = layer.variables | {"UV_CACHE_DIR": str(shell.scratch / "uv"), "UV_LINK_MODE": "hardlink"}
    variables["UV_NO_WRAP"] = "1"  # a secret that is broken over two lines could not be hidden
    failure = shell.run(command, shell.scratch, variables)
    if failure and re.search(r"torch<0|No module named 'torch'", failure):
        return shell.run([*command, "--no-build-isolation"], shell.scratch, variables)
    return failure


def _cause(failure: str) -> str:
    """uv names the reason last, after the steps that it spoiled."""
    causes = re.findall(r"(?m)^\s*(?:error:|[Cc]aused by:|cause:|×|╰─▶|├─▶) (.+)", failure)
    return causes[-1] if causes else failure.partition("\n")[0]
