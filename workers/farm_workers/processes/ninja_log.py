"""What went into an extension that ninja has built, even if another process built it."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

_HEADER, _IS_LIST = b"# ninjadeps\n\4\0\0\0", 1 << 31


def has_built(folder: Path) -> bool:
    return (folder / "build.ninja").is_file()


def compilers(folder: Path) -> list[str]:
    lines = re.findall(r"^(?:cxx|nvcc) = (.+)", (folder / "build.ninja").read_text(), re.MULTILINE)
    return [word for line in lines for word in line.split()]


def sources(folder: Path) -> Iterator[str]:
    """With their headers. `ninja -t deps` would open the log for writing, while another worker may be building."""
    log, at = (folder / ".ninja_deps").read_bytes(), len(_HEADER)
    if not log.startswith(_HEADER):
        raise ValueError(f"{folder} was built by an unknown version of ninja")
    while at + 4 <= len(log):
        (size,) = struct.unpack_from("<I", log, at)
        if not size & _IS_LIST:  # a path, padded, and a checksum
            yield os.path.normpath(folder / os.fsdecode(log[at + 4 : at + size].rstrip(b"\0")))
        at += 4 + (size & ~_IS_LIST)
