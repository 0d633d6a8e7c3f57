"""What a file, a folder or a program on this host is like now, in a form that is the same on a host with its copy."""

import functools
import hashlib
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import farm
import farm_workers
from farm.adapters.modules import CODE_SUFFIXES
from farm.library_paths import is_installed
from farm_workers.processes.dependencies import Read, stamp_of, status_of

_MOST_HASHED_BYTES = 2**24
_QUOTED = re.compile(rb"""["'$]([A-Za-z_]\w+)\b""")
_USES_VARIABLES = re.compile(rb"\b(?:environ|getenv)b?\b")
_BY_ITS_NAME = re.compile(  # in full, or by a prefix such as "MY_"
    rb"""\b(?:environ(?:\.(?:get|pop|setdefault))?|getenv)[\[(]\s*(?:["']\w+["']\s*[,\])]|f?["'][A-Za-z]\w*_[{"'])"""
    rb"""|["']\w+["'] (?:not )?in os\.environ\b"""
)
_FARMS_OWN = tuple(f"{one.__path__[0]}/" for one in (farm, farm_workers))
_IMPORTABLE = (".py", ".pyc", ".so", ".pth", ".zip", ".dist-info", ".egg-info", ".egg-link", ".egg")


class State(NamedTuple):
    content: str
    words: frozenset[str] = frozenset()  # that could name environment variables
    reads_any_variable: bool = False  # it is the user's code, and computes a variable's name


def state_of(kind: str, name: str) -> State:
    try:
        if kind in ("file", "start-up"):
            return _file_state(name, stamp_of(name))
        if kind == "program":
            return state_of("file", shutil.which(name) or name)
        if kind == "status":
            return State(str(status_of(name)))
        if kind == "cwd":
            return State(str(Path.cwd()))
        return State(repr(sorted(os.listdir(name) if kind == "folder" else _modules_in(Path(name)))))  # noqa: PTH208
    except (OSError, ValueError) as error:
        return State(type(error).__name__)


def hash_ahead(reads: list[Read]) -> None:
    """A script's libraries are thousands of files, which the first case's result would otherwise wait for."""
    for read in reads:
        if read.kind == "file":
            state_of(read.kind, read.name)


def installation(folders: list[str]) -> str:
    """Every package on these paths with its version, and where those that are installed in editable mode lead."""
    redirects = [file for one in folders for name in ("*.pth", "__editable__*.py") for file in Path(one).glob(name)]
    states = [state_of("modules", one) for one in folders] + [state_of("file", str(one)) for one in sorted(redirects)]
    return hashlib.sha256(ascii([folders, [one.content for one in states]]).encode()).hexdigest()


@functools.lru_cache(2**14)
def _file_state(name: str, _stamp: int | None) -> State:
    path = Path(name)
    status = path.stat()
    if not path.is_file():
        return State("a folder" if path.is_dir() else os.urandom(8).hex())  # a pipe may give anything
    if status.st_size > _MOST_HASHED_BYTES:  # a package's is the same in each installation of its version
        return State(repr([status.st_size, is_installed(name) or status.st_mtime_ns]))
    content = path.read_bytes()
    is_searched = path.suffix in CODE_SUFFIXES - {".so"}
    is_searched &= not is_installed(name) or b"environ" in content or b"getenv" in content
    words = frozenset(word.decode() for word in set(_QUOTED.findall(content))) if is_searched else frozenset()
    is_own_code = is_searched and not is_installed(name) and not name.startswith(_FARMS_OWN)
    reads_any = is_own_code and path.suffix == ".py" and bool(_USES_VARIABLES.search(_BY_ITS_NAME.sub(b"", content)))
    return State(hashlib.sha256(content).hexdigest(), words, reads_any)


def _modules_in(folder: Path) -> list[str]:
    def holds_code(path: Path) -> bool:
        is_package = path.name.isidentifier() and path.name != "__pycache__"
        return is_package and (is_installed(str(folder)) or (path.is_dir() and any(path.glob("*.py"))))

    return [path.name for path in folder.iterdir() if path.name.endswith(_IMPORTABLE) or holds_code(path)]
