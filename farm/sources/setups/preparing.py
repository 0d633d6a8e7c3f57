"""From a setup to this host's environment and build for it, which are made if they are not there."""

import functools
import hashlib
import os
import platform
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from farm.errors import Unavailable
from farm.host import cache, gpus
from farm.host.home import home
from farm.host.secrets import environment_for_users_code, setup_without_secrets
from farm.records import Setup
from farm.sources.bundle import Bundle
from farm.sources.setups.building import build
from farm.sources.setups.commands import SetupFailed, Shell
from farm.sources.setups.installing import install
from farm.sources.setups.layers import activated, probe, without_interpreter
from farm.sources.setups.once import Attempt, found_in, made_once
from farm.sources.setups.prepared import Prepared
from farm.sources.setups.requirements import name_of
from farm.text.words import some_of


def prepare(setup: Setup, frozen: Bundle | None, attempt: Attempt, in_use: ExitStack) -> Prepared:
    """Nothing of it is pruned until `in_use` is closed. Raises SetupFailed."""
    variables, prepared = _variables(setup), Prepared(setup.python or sys.executable)

    def once(kind: cache.Kind, facts: list[object], doing: str, make: Callable[[Path, Shell], Prepared]) -> Prepared:
        def make_without_secrets(shell: Shell) -> Prepared:
            try:
                made = make(folder, shell)
            except SetupFailed as failure:
                raise SetupFailed(setup_without_secrets(str(failure), setup)) from None
            return replace(made, installed=tuple(setup_without_secrets(one, setup) for one in made.installed))

        folder = in_use.enter_context(cache.Entry(kind, _name(facts))).path
        return made_once(folder, attempt, doing, make_without_secrets, Prepared)

    try:
        facts = _facts(setup, variables)
        if requirements := setup.requirements:
            python, doing = prepared.python, f"installing {some_of(map(name_of, requirements))}"
            prepared = once(
                "environments", facts, doing, lambda at, shell: install(requirements, at, python, variables, shell)
            )
            variables = activated(variables, prepared.python)
        if (command := setup.build) and frozen:
            facts += [prepared.installed, command, frozen.digest]
            doing = f"building the sources {frozen.digest[:12]}"
            return once(
                "builds", facts, doing, lambda at, shell: build(command, frozen, at, prepared, variables, shell)
            )
    except (OSError, Unavailable) as error:
        raise SetupFailed(f"the setup failed: {setup_without_secrets(str(error), setup)}") from None
    return prepared


def installed_for(setup: Setup) -> tuple[str, ...] | None:
    """If this host has the environment already."""
    folder = home() / "environments" / _name(_facts(setup, _variables(setup)))
    found = found_in(folder, Prepared)
    return found.installed if found else None


def _variables(setup: Setup) -> dict[str, str]:
    own = environment_for_users_code()
    return (without_interpreter(own) if setup.python else own) | dict(setup.env)


def _facts(setup: Setup, variables: Mapping[str, str]) -> list[object]:
    """If one of these changes, the environment is made anew. Hosts may share FARM_HOME, and differ."""
    below = probe(setup.python or sys.executable, variables)
    return [str(home()), _host(), below, below.packages(), sorted(setup.requirements), setup.env]


@functools.cache
def _host() -> list[object]:
    """What compiled code may be made for."""
    cpu = re.findall(r"(?m)^(?:model name|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    cards = sorted({gpu.name for gpu in gpus.visible_gpus()})
    return [platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"), cpu, cards]


def _name(facts: list[object]) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
