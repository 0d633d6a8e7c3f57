"""Reads a log that is still being written, a piece at a time."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LogPiece:
    lines: list[str]
    offset: int  # from which to read next


def read_log(path: Path, last: int, offset: int | None, most_bytes: int = 2**26) -> LogPiece:
    """The lines from `offset` on, or with none, the `last` lines. A log that cannot be read has none."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            was_rotated = offset is not None and size < offset
            file.seek(max(0, size - most_bytes) if offset is None else 0 if was_rotated else offset)
            lines = file.read(most_bytes).decode(errors="replace").splitlines()
            return LogPiece(lines[max(0, len(lines) - last) :] if offset is None else lines, file.tell())
    except OSError:
        return LogPiece([], offset or 0)
