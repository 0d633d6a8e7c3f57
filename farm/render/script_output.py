"""What a script printed, for a terminal."""

import re
from collections.abc import Iterator

from farm.render.screen import Screen
from farm.text.escaping import plain

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def printed_lines(screen: Screen, script: str, variant: str | None, printed: str) -> Iterator[str]:
    """Without its colours, and with only the last state of a progress bar."""
    if printed.strip():
        yield screen.paint(plain(f"{script}{f' [{variant}]' if variant else ''} printed:"), "bold")
        for line in _ESCAPE.sub("", printed).rstrip().split("\n"):
            yield plain(line.rstrip("\r").rpartition("\r")[2].expandtabs()).rstrip()
        yield ""
