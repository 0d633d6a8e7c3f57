"""Imports each source that a `Describer` asks for in a fork, which writes what it finds to a file.

It reads a request from each line of standard input, and answers with a line that holds the fork's exit status.
"""

import gc
import importlib
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from farm.adapters.extensions import guard_builds
from farm.adapters.interface import Description
from farm.adapters.kinds import adapter_for
from farm.adapters.modules import Location
from farm.api import Skip
from farm.measuring.tracebacks import in_one_line

_NO_GPU_WORDS = ("cuda", "nvidia", "gpu", "active drivers")


class ImportRequest(msgspec.Struct):
    location: Location
    builds: bool  # an extension
    preloaded: list[str]  # packages that later forks will want too
    reply: str


class Report(msgspec.Struct):
    benchmarks: dict[str, Description] = {}
    problem: str | None = None
    host_lacks_something: bool = False


def main() -> None:
    requests, statuses = os.fdopen(os.dup(0), "rb"), os.dup(1)
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    for line in requests:
        request = msgspec.json.decode(line, type=ImportRequest)
        gc.disable()  # importing makes little garbage, and looking for it is slow
        for name in request.preloaded:
            with suppress(Exception):  # the fork will meet the same error, and report it
                importlib.import_module(name)
        gc.freeze()
        gc.enable()
        if (pid := os.fork()) == 0:
            try:
                importlib.invalidate_caches()
                Path(request.reply).write_bytes(msgspec.json.encode(_report(request.location, request.builds)))
                os._exit(0)  # waits neither for the module's threads nor for torch to unload
            finally:
                os._exit(1)
        os.write(statuses, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _report(location: Location, builds: bool) -> Report:
    root = location.folder
    try:
        if builds:
            guard_builds(root)
        return Report(adapter_for(location).describe())
    except BaseException as error:
        lacks_gpu = not _is_a_mistake_in(root, error) and any(word in str(error).lower() for word in _NO_GPU_WORDS)
        lacks = isinstance(error, ModuleNotFoundError | Skip) or lacks_gpu
        return Report(problem=in_one_line(error, root), host_lacks_something=lacks)


def _is_a_mistake_in(root: str | None, error: BaseException) -> bool:
    if isinstance(error, ImportError):
        return bool(root and (error.path or "").startswith(root))
    return isinstance(error, SyntaxError | NameError | FileNotFoundError)


if __name__ == "__main__":
    main()
