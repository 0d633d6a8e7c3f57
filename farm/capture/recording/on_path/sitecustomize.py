"""Python runs this as it starts, since `farm capture` puts this folder on PYTHONPATH. farm need not be installed."""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def _load(name: str, folders: list[str]) -> None:
    if (spec := PathFinder.find_spec(name, folders)) and spec.loader:
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_here = Path(__file__).parent
sys.path[:] = [folder for folder in sys.path if Path(folder) != _here]
if sys.version_info >= (3, 10):  # noqa: UP036, a shell script may also run the system's Python
    if "farm" not in sys.modules:
        _load("farm", [str(_here.parents[3])])
    importlib.import_module("farm.capture.recording.startup")
_load("sitecustomize", sys.path)  # the one that this hides
