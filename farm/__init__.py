"""A distributed benchmark farm for GPU kernels."""

from farm.api import Benchmark, Inputs, Skip, benchmark

__version__ = "0.1.0"
__all__ = ["Benchmark", "Inputs", "Skip", "__version__", "benchmark"]
