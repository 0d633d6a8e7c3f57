"""Finds a Redis program, or installs one."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from farm.errors import Unavailable
from farm.home import folder

_HOW_TO_INSTALL = """Install one with any of:
  sudo apt-get install redis-server
  sudo dnf install valkey
  conda install -c conda-forge redis-server
or set FARM_URL to a Redis that is running."""


def find_or_install(notify: Callable[[str], None]) -> Path:
    if found := shutil.which("redis-server") or shutil.which("valkey-server"):
        return Path(found)
    prefix = folder("programs") / "redis"
    program, installed = prefix / "bin" / "redis-server", prefix / ".installed"
    with FileLock(prefix.with_suffix(".lock")):
        if not installed.exists():
            _install(prefix, notify)
            installed.touch()
    return program


def _install(prefix: Path, notify: Callable[[str], None]) -> None:
    candidates = ("micromamba", "mamba", "conda", os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE"))
    installer = next((found for name in candidates if name and (found := shutil.which(name))), None)
    if installer is None:
        raise Unavailable(f"there is no redis-server or valkey-server on PATH. {_HOW_TO_INSTALL}")
    notify(f"No redis-server on PATH; installing conda-forge's into {prefix} with {Path(installer).name}.")
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
    command = [installer, "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
    done = subprocess.run([*command, "redis-server"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        raise Unavailable(f"could not install Redis: {done.stderr.strip()[-500:]}\n{_HOW_TO_INSTALL}")
