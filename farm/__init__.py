"""A distributed benchmark farm for GPU kernels."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from farm import errors
from farm.api import Benchmark, Inputs, Skip, benchmark

if TYPE_CHECKING:
    import pyarrow

    from farm.capture.replay.benchmarks import operator, triton_kernel
    from farm.client.client import Client
    from farm.client.in_process.measure import measure
    from farm.client.run import Run
    from farm.client.whole_run import run
    from farm.tuning.decorator import tuned

__version__ = "0.1.0"
__all__ = [
    "Benchmark",
    "Client",
    "Inputs",
    "Run",
    "Skip",
    "__version__",
    "benchmark",
    "errors",
    "measure",
    "operator",
    "read",
    "run",
    "triton_kernel",
    "tuned",
]

# A benchmark imports farm too, perhaps under an interpreter that has none of what these need.
_LAZY = {
    "Client": "client.client",
    "Run": "client.run",
    "measure": "client.in_process.measure",
    "operator": "capture.replay.benchmarks",
    "run": "client.whole_run",
    "triton_kernel": "capture.replay.benchmarks",
    "tuned": "tuning.decorator",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'farm' has no attribute {name!r}")
        return getattr(importlib.import_module(f"farm.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


def read(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> "pyarrow.Table":
    """The rows of result files, or of the `.parquet` files under folders, as one table.

    Columns that a file lacks are null. Raises `farm.errors.BadInput` for a file that is not whole or not farm's.
    """
    from farm.results.reading import joined, read_files

    for one in (path, *more):
        errors.require("a result file", one, str | os.PathLike, "a path")
    return joined([file.table for file in read_files([path, *more])])
