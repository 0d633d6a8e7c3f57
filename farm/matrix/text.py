"""Reads a matrix file however it was saved, and points at places in it."""

import codecs
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.errors import BadInput, unknown
from farm.sources.builtins import builtin_matrices

MAX_MATRIX_BYTES = 8 * 2**20
ALL = "all"  # stands for every built-in matrix


@dataclass(frozen=True)
class Place:
    """A key of a matrix file. `place / "axes" / "rows"` is a key below it."""

    file: Path
    text: str
    keys: tuple[str | int, ...] = ()

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.file, self.text, (*self.keys, key))

    def __str__(self) -> str:
        line = self._line()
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
    """A file, or failing that the built-in matrices that the name stands for."""
    path = Path(name)
    if path.exists() and not path.is_dir():
        return [path]
    builtins = builtin_matrices()
    if name in builtins:
        return [builtins[name]]
    if name == ALL and builtins:
        return list(builtins.values())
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
    text = _decode(content, path).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    try:
        return tomllib.loads(text), Place(path, text)
    except ValueError as error:
        raise BadInput(f"{path}: not valid TOML: {error}{_syntax_hint(text, str(error))}") from None
    except RecursionError:
        raise BadInput(f"{path}: its lists or tables are nested too deeply") from None


def _decode(content: bytes, path: Path) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return content.decode(encoding).lstrip("\ufeff")
        except UnicodeDecodeError:
            continue
    raise BadInput(f"{path}: not a text file; save it as UTF-8")


def _syntax_hint(text: str, message: str) -> str:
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
    return f"\n  {line[:200]}\n{advice}".rstrip()
