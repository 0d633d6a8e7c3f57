"""Imports a benchmark. Only child processes do this, since it runs the user's code."""

import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from farm.api import Benchmark
from farm.errors import BadInput, unknown


def import_module(module: str, root: str | None) -> ModuleType:
    """Imports `module`: from the folder `root` if there is one, else from what is installed."""
    if root is None:
        return importlib.import_module(module)
    os.chdir(root)
    sys.path.insert(0, root)
    file = Path(root, f"{module}.py")
    if not file.is_file():
        return importlib.import_module(module)
    # A file may be named like a module that is loaded already, such as copy.py.
    name = f"farm_user_{module}".replace(".", "_") if module in sys.modules or "." in module else module
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def benchmarks_in(module: ModuleType) -> dict[str, Benchmark]:
    return {name: value for name, value in vars(module).items() if isinstance(value, Benchmark)}


def find_benchmark(module: ModuleType, name: str) -> Benchmark:
    found = benchmarks_in(module)
    if name not in found:
        raise BadInput(unknown("benchmark", name, found))
    return found[name]


def installed_source_hash(module: ModuleType) -> str:
    """Hashes the code of an installed benchmark: its module, and the modules beside it if it is in a package."""
    file = Path(module.__file__ or "")
    files = [path for path in file.parent.iterdir() if path.suffix in (".py", ".cu")] if module.__package__ else [file]
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:32]


def user_traceback(error: BaseException) -> str:
    """The error on a line, then its traceback from where it leaves farm's own code."""
    frames = error.__traceback__
    own = ("farm.", "farm_workers.", "importlib", "__main__")
    while frames is not None and str(frames.tb_frame.f_globals.get("__name__")).startswith(own):
        frames = frames.tb_next
    first_line = next(iter(str(error).strip().splitlines()), "")
    headline = f"{type(error).__name__}: {first_line}".removesuffix(": ")
    if frames is None and not isinstance(error, SyntaxError) and "\n" not in str(error):
        return headline
    return headline + "\n" + "".join(traceback.format_exception(type(error), error, frames)).rstrip()
