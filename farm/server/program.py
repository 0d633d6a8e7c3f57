"""Finds a Redis program, or installs one."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from farm.errors import Unavailable
from farm.host.home import folder, home

HOW_TO_INSTALL = """Install one with any of:
  sudo apt-get install redis-server
  sudo dnf install valkey
  conda install -c conda-forge redis-server
or set FARM_URL to a Redis that is running."""


def find() -> Path | None:
    return next(iter(find_all()), None)


def find_all() -> list[Path]:
    """Those on PATH, and then the one that farm installed."""
    found = [shutil.which(name, path=one) for name in ("redis-server", "valkey-server") for one in os.get_exec_path()]
    prefix = home() / "programs" / "redis"
    own = [prefix / "bin" / "redis-server"] if (prefix / ".installed").exists() else []
    return [*(Path(one).absolute() for one in found if one), *own]


def find_installer() -> str | None:
    candidates = ("micromamba", "mamba", "conda", os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE"))
    return next((found for name in candidates if name and (found := shutil.which(name))), None)


def find_or_install(notify: Callable[[str], None]) -> Path:
    if found := find():
        return found
    prefix = folder("programs") / "redis"
    with FileLock(prefix.with_suffix(".lock")):
        if not find():
            _install(prefix, notify)
            (prefix / ".installed").touch()
    return prefix / "bin" / "redis-server"


def _install(prefix: Path, notify: Callable[[str], None]) -> None:
    installer = find_installer()
    if installer is None:
        raise Unavailable(f"there is no redis-server or valkey-server on PATH. {HOW_TO_INSTALL}")
    notify(f"No redis-server on PATH; installing conda-forge's into {prefix} with {Path(installer).name}.")
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
    command = [installer, "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
    done = subprocess.run([*command, "redis-server"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        raise Unavailable(f"could not install Redis: {done.stderr.strip()[-500:]}\n{HOW_TO_INSTALL}")
