"""How the program's processes hand their calls to `farm capture`.

Each writes a line for each distinct call, and counts in a file that is mapped into memory. So nothing has to be done
at exit, and a process that is killed loses nothing.
"""

import json
import mmap
import os
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

VARIABLE = "FARM_CAPTURE"  # JSON, with the journals' `folder` and the `steps` to record
MOST_ENTRIES = 2**17


class Operator(NamedTuple):
    name: str  # "aten.add.Tensor", or a Triton kernel's name in its module
    signature: str = ""  # the names of its arguments
    is_triton: bool = False
    module: str | None = None  # that defines it, if it is not torch's own
    folder: str | None = None  # that the module is imported from, if it is not installed
    is_script: bool = False  # the module is a program, so only its definitions may run


class Entry(NamedTuple):
    operator: Operator
    on_gpu: bool
    args: str = ""
    settings: tuple[tuple[str, bool], ...] = ()
    problem: str | None = None  # why it cannot be replayed


class Journal:
    """Of one process."""

    def __init__(self, folder: str) -> None:
        self._lines, name = tempfile.mkstemp(".calls", dir=folder)
        with Path(name).with_suffix(".counts").open("w+b") as file:
            file.truncate(8 * MOST_ENTRIES)
            self.counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self.entries = 0

    def add(self, entry: Entry) -> int:
        """Returns its place in `counts`."""
        os.write(self._lines, f"{json.dumps(entry)}\n".encode())
        self.entries += 1
        return self.entries - 1


def read_journals(folder: Path) -> Counter[Entry]:
    """The calls of all processes."""
    calls: Counter[Entry] = Counter()
    for lines in sorted(folder.glob("*.calls"), key=lambda path: path.stat().st_mtime):
        with suppress(FileNotFoundError, ValueError):  # its process was killed in the middle of a write
            counts = memoryview(lines.with_suffix(".counts").read_bytes()).cast("q")
            for line, count in zip(lines.read_text().splitlines(), counts, strict=False):
                calls[_entry(*json.loads(line))] += count
    return +calls


def _entry(operator: list[Any], on_gpu: bool, args: str, settings: list[list[Any]], problem: str | None) -> Entry:
    return Entry(Operator(*operator), on_gpu, args, tuple(map(tuple, settings)), problem)
