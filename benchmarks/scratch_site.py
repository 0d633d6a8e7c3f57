"""A throwaway farm for the scripts that measure the queue. They drive it with the tests' helpers."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from farm.server.program import find_or_install

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from chaos import Job, run_chaos
from networks import Namespaces, Relays, free_port
from sites import FARM, Site, naps, take_task, until, visits

__all__ = [
    "FARM",
    "Job",
    "Namespaces",
    "Relays",
    "Site",
    "free_port",
    "naps",
    "run_chaos",
    "scratch_site",
    "take_task",
    "until",
    "visits",
]


@contextmanager
def scratch_site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory(prefix="farm-") as folder:
        site = Site(Path(folder), find_or_install(print))
        site.copy("naps.py")
        with (site.folder / "naps.py").open("a") as benchmark:
            benchmark.write("import torch\n")  # on import, as a real benchmark does
        try:
            yield site
        finally:
            site.close()
