"""Reads a matrix from a file or a dict, and points at places in it."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from farm.dtypes import is_dtype
from farm.errors import BadInput, unknown
from farm.host.secrets import line_without_secrets
from farm.sources.builtins import builtin_matrices, family_matrices

MAX_MATRIX_BYTES = 8 * 2**20
ALL = "all"  # stands for every family's own matrix
_LONGEST_LISTED_RANGE = 1000


@dataclass(frozen=True)
class Place:
    """A key of a matrix file. `place / "axes" / "rows"` is a key below it."""

    file: Path
    text: str
    keys: tuple[str | int, ...] = ()
    has_lines: bool = True  # not if it came as a dict

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.file, self.text, (*self.keys, key), self.has_lines)

    def __str__(self) -> str:
        line = self.has_lines and self._line()
        path = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in self.keys).removeprefix(".")
        return f"{self.file}{f':{line}' if line else ''}{f': {path}' if path else ''}"

    def error(self, cause: str) -> BadInput:
        return BadInput(f"{self}: {cause}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts this place before any complaint raised in the block."""
        try:
            yield
        except (BadInput, ValueError) as error:
            raise self.error(str(error)) from None

    def _line(self) -> int | None:
        # tomllib keeps no positions, so look for each key in turn after the one before.
        found = None
        for key, following in zip(self.keys, (*self.keys[1:], None), strict=False):
            if isinstance(key, int):
                continue
            name = re.escape(key)
            tables = list(re.finditer(rf"^[ \t]*\[\[\s*{name}\s*\]\]", self.text, re.MULTILINE))
            if isinstance(following, int) and following < len(tables):
                found = tables[following].start()
                continue
            pattern = re.compile(rf"""^(?:[^#\n]*?[\[{{,. \t])??["']?{name}["']?[ \t]*[=\].]""", re.MULTILINE)
            if match := pattern.search(self.text, found or 0):
                found = match.start()
        return None if found is None else self.text.count("\n", 0, found) + 1


def find_matrices(name: str) -> list[Path]:
    """A file, or else the built-in matrices that the name stands for, or else a folder of scripts."""
    path = Path(name)
    if path.exists() and not path.is_dir():
        return [path]
    builtins = builtin_matrices()
    if name in builtins:
        return [builtins[name]]
    if name == ALL and (families := family_matrices()):
        return list(families.values())
    if name and path.is_dir() and any(path.rglob("*.py")):
        return [path]
    files = (path if path.is_dir() else path.parent).glob("*.toml")
    beside = sorted(str(file) for file in files if file.name != "pyproject.toml")
    raise BadInput(unknown("matrix", name, [*beside, *builtins, ALL]))


def read_toml(path: Path) -> tuple[dict[str, Any], Place]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_MATRIX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if len(content) > MAX_MATRIX_BYTES:
        raise BadInput(f"{path}: a matrix may take {MAX_MATRIX_BYTES >> 20} MB at most. Use ranges for long axes.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path}: it is not UTF-8 text, which TOML requires; save it as UTF-8") from None
    try:
        return tomllib.loads(text), Place(path, text)
    except ValueError as error:
        raise BadInput(f"{path}: not valid TOML: {error}{_syntax_hint(text, str(error))}") from None
    except RecursionError:
        raise BadInput(f"{path}: its lists or tables are nested too deeply") from None


def read_mapping(given: Mapping[str, Any]) -> tuple[dict[str, Any], Place]:
    """Its files are found from the working directory. The result file gets it as TOML."""
    import tomlkit  # which takes a while

    place = Place(Path("matrix"), "", has_lines=False)
    table = toml_value(given, place)
    return table, replace(place, text=tomlkit.dumps(table))


def toml_value(value: Any, place: Place) -> Any:
    """As TOML would give it. A tuple or a range is a list, a dtype or a path is text, and a key of None is left out."""
    if isinstance(value, Mapping):
        named = {",".join(map(str, key)) if isinstance(key, tuple) else str(key): one for key, one in value.items()}
        return {key: toml_value(one, place / key) for key, one in named.items() if one is not None}
    if isinstance(value, range) and len(value) > _LONGEST_LISTED_RANGE and value.step > 0:
        return {"start": value[0], "stop": value[-1], "step": value.step}
    if isinstance(value, list | tuple | range):
        return [toml_value(one, place / index) for index, one in enumerate(value)]
    if is_dtype(value) or isinstance(value, os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value).removeprefix("torch.")
    if hasattr(value, "tolist"):  # as numpy's arrays and numbers have
        return toml_value(value.tolist(), place)
    if kind := next((kind for kind in (bool, int, float, str) if isinstance(value, kind)), None):
        return kind(value)
    raise place.error(f"must be a number, text, a bool, a dtype, a list or a dict, not {value!r:.100}")


def _syntax_hint(text: str, message: str) -> str:
    if "\0" in text or re.search("\r(?!\n)|\x1a", text):  # as in UTF-16, or from an old editor
        return "\nIt has control characters; save it as UTF-8, with Unix or Windows line ends."
    at = re.search(r"line (\d+)", message)
    if not at:
        return ""
    line = text.split("\n")[int(at[1]) - 1].strip()
    if re.search("[“”‘’]", line):
        advice = 'Use straight quotes (").'
    elif "\xa0" in text.split("\n")[int(at[1]) - 1]:
        advice = "The line has a no-break space; type a plain one."
    elif "\\" in line:
        advice = "Write paths with / or in 'single quotes'."
    elif re.search(r"\b(True|False)\b", line):
        advice = "TOML spells true and false in lower case."
    elif re.match(r"\w+\s*,[\w\s,]+=", line):
        advice = 'Put joined axes in quotes, as in "rows,cols" = [[1, 2]].'
    elif "Invalid value" in message:
        advice = "Text needs quotes."
    else:
        advice = ""
    return f"\n  {line_without_secrets(line)[:200]}\n{advice}".rstrip()
