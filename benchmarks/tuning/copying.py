"""A built-in benchmark, ready to take other providers."""

from farm.api import Benchmark


def copy_of(built_in: Benchmark, kept: list[str]) -> Benchmark:
    """The same inputs, tolerance and reference, with the providers named."""
    copy = Benchmark(built_in.make_inputs, built_in.tolerance)
    copy.reference_name = built_in.reference_name
    copy.providers = {name: one for name, one in built_in.providers.items() if name in (*kept, copy.reference_name)}
    return copy
