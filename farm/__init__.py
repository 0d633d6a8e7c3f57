"""A distributed benchmark farm for GPU kernels."""

import os
from typing import TYPE_CHECKING

from farm import errors
from farm.api import Benchmark, Inputs, Skip, benchmark

if TYPE_CHECKING:
    import pyarrow

__version__ = "0.1.0"
__all__ = ["Benchmark", "Inputs", "Skip", "__version__", "benchmark", "errors", "read"]


def read(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> "pyarrow.Table":
    """The rows of result files, or of the `.parquet` files under folders, as one table.

    Columns that a file lacks are null. Raises `farm.errors.BadInput` for a file that is not whole or not farm's.
    """
    from farm.results.reading import joined, read_files

    return joined([file.table for file in read_files([path, *more])])
