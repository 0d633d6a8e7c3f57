"""Replacing a file so that a reader, a crash or a full disk never sees half of it."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from farm.errors import BadInput


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yields a new file that takes the place of `path` once the block ends without an error."""
    target = path.resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def require_writable(file: Path) -> None:
    """Finds out before the work, not after it."""
    if file.exists() and not file.is_file():
        raise BadInput(f"cannot write {file}: it is not a regular file")
    if file.suffix in (".toml", ".py"):
        raise BadInput(f"{file} would be overwritten with results; name a .parquet file")
    try:
        tempfile.TemporaryFile(dir=file.resolve().parent).close()
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from None
