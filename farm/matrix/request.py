"""What a user asks to run: a matrix, with changes to it and code given as text."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from farm.errors import BadInput, require
from farm.matrix.overrides import Override
from farm.matrix.variants import WantedVariant

GivenMatrix = str | os.PathLike[str] | Mapping[str, Any]  # a path, a built-in's name, or the TOML's shape
Files = Mapping[str, str | bytes]  # by relative path


@dataclass(frozen=True)
class ScriptOptions:
    arguments: Sequence[str] = ()
    timed_by: Sequence[str] = ()
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name, given in (("args", self.arguments), ("timed_by", self.timed_by)):
            if not isinstance(given, list | tuple) or not all(isinstance(one, str) for one in given):
                raise BadInput(f"{name} must be a list of strings, not {given!r}")
        require("timeout", self.timeout, int | float | None, "a number of seconds")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise BadInput(f"the timeout must be a number of seconds above 0, not {self.timeout}")

    def __bool__(self) -> bool:
        return bool(self.arguments or self.timed_by or self.timeout)


@dataclass(frozen=True)
class Request:
    matrix: GivenMatrix
    overrides: Sequence[Override] = ()
    files: Files = field(default_factory=dict)
    against: str | None = None
    gpus: str | None = None  # a script is imported on one of them
    script: ScriptOptions = field(default_factory=ScriptOptions)
    variants: Sequence[WantedVariant] = ()  # for a matrix that has none
    reuse: Path | None = None  # a file or a folder of earlier results
    start_from: Path | None = None  # the same, for its searches

    def reusing(self, place: str | os.PathLike[str] | None) -> "Request":
        return replace(self, reuse=_results_at(place, "reuse"))

    def starting_from(self, place: str | os.PathLike[str] | None) -> "Request":
        return replace(self, start_from=_results_at(place, "start from"))


def _results_at(place: str | os.PathLike[str] | None, use: str) -> Path | None:
    if place is None:
        return None
    if not isinstance(place, str | os.PathLike) or not place or not Path(place).expanduser().exists():
        raise BadInput(f"cannot {use} {str(place)!r}: name a result file, or a folder of them")
    return Path(place).expanduser()


@dataclass(frozen=True)
class GivenFiles:
    """A request's files, in a folder while the run is planned."""

    folder: Path
    names: frozenset[str] = frozenset()

    def holds(self, where: str) -> bool:
        """A file, or a module by its name."""
        stem = where.replace(".", "/")
        return not self.names.isdisjoint([PurePosixPath(where).as_posix(), f"{stem}.py", f"{stem}/__init__.py"])


@contextmanager
def written(files: Files) -> Iterator[GivenFiles]:
    if not isinstance(files, Mapping):
        raise BadInput(f'files must map names to text, as in {{"b.py": text}}, not be a {type(files).__name__}')
    if not files:
        yield GivenFiles(Path())
        return
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        folder = Path(scratch, "given-files").resolve()  # no identifier, so never a package
        try:
            names = [_write(folder, name, content) for name, content in files.items()]
            yield GivenFiles(folder, frozenset(names))
        except BadInput as error:
            raise BadInput(str(error).replace(f"{folder}/", "").replace(str(folder), "files")) from None


def _write(folder: Path, name: str, content: str | bytes) -> str:
    path = PurePosixPath(name if isinstance(name, str | os.PathLike) else "")
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in str(path):
        raise BadInput(f"files: {name!r} must be a relative path with no '..', such as 'b.py'")
    if not isinstance(content, str | bytes):
        raise BadInput(f"files: {name} must be given as its text, not as a {type(content).__name__}")
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path.as_posix()
