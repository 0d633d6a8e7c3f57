"""The child process that imports a source for `describe`, and writes what it finds to a file."""

import os
import sys
from pathlib import Path

import msgspec

from farm.adapters.dependencies import Dependencies, Stamps
from farm.adapters.extensions import guard_builds
from farm.adapters.interface import Description
from farm.adapters.kinds import adapter_for
from farm.adapters.modules import Location
from farm.api import Skip
from farm.measuring.tracebacks import in_one_line

_NO_GPU_WORDS = ("cuda", "nvidia", "gpu", "active drivers")


class Report(msgspec.Struct):
    benchmarks: dict[str, Description] = {}
    stamps: Stamps = {}  # of the files that the benchmarks may depend on
    problem: str | None = None
    host_lacks_something: bool = False


def _report(location: Location, builds: bool) -> Report:
    root = location.folder
    dependencies = Dependencies(root)
    try:
        if builds:
            guard_builds(root)
        benchmarks = adapter_for(location).describe()
    except BaseException as error:
        lacks_gpu = not _is_a_mistake_in(root, error) and any(word in str(error).lower() for word in _NO_GPU_WORDS)
        lacks = isinstance(error, ModuleNotFoundError | Skip) or lacks_gpu
        return Report(problem=in_one_line(error, root), host_lacks_something=lacks)
    # JSON cannot hold a path that is not Unicode. Spelled otherwise, it counts as changed.
    stamps = {path.encode(errors="replace").decode(): stamp for path, stamp in dependencies.stamps().items()}
    return Report(benchmarks, stamps)


def _is_a_mistake_in(root: str | None, error: BaseException) -> bool:
    if isinstance(error, ImportError):
        return bool(root and (error.path or "").startswith(root))
    return isinstance(error, SyntaxError | NameError | FileNotFoundError)


if __name__ == "__main__":
    reply_path, given = sys.argv[1:]
    del sys.argv[1:]
    Path(reply_path).write_bytes(msgspec.json.encode(_report(*msgspec.json.decode(given, type=tuple[Location, bool]))))
    os._exit(0)  # waits neither for the module's threads nor for torch to unload
