"""Reads the logs of this host's workers."""

import time
from collections.abc import Iterator
from pathlib import Path

from farm.errors import BadInput, unknown
from farm.host.home import folder, host_name


def find_logs(name: str | None) -> dict[str, Path]:
    """By worker, without the host's name."""
    paths = {path.stem.removeprefix(f"{host_name()}-"): path for path in sorted(folder("logs").glob("*.log"))}
    if name is None:
        return paths
    if (name := name.removeprefix(f"{host_name()}-")) not in paths:
        raise BadInput(unknown("worker", name, paths))
    return {name: paths[name]}


def read_logs(paths: dict[str, Path], last: int, follow: bool) -> Iterator[tuple[str, str]]:
    """The last lines of each, with the worker's name. To `follow` is to go on with new lines for ever."""
    read: dict[str, int] = {}
    while not read or follow:
        for name, path in paths.items():
            with path.open("rb") as file:
                was_rotated = path.stat().st_size < read.get(name, 0)
                file.seek(0 if was_rotated else read.get(name, 0))
                new = file.read().decode(errors="replace").splitlines()
                yield from ((name, line) for line in (new if name in read else new[max(0, len(new) - last) :]))
                read[name] = file.tell()
        time.sleep(0.3 if follow else 0)
