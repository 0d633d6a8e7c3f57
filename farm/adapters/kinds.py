"""Chooses the adapter for a source."""

from farm.adapters.benchmark_file import BenchmarkFile
from farm.adapters.candidates import manifest
from farm.adapters.candidates.contest import Contest
from farm.adapters.interface import Adapter
from farm.adapters.modules import Location
from farm.adapters.script import Script


def adapter_for(location: Location) -> Adapter:
    """It imports nothing yet."""
    if location.runs_as == manifest.KIND:
        return Contest(location)
    return Script(location, location.runs_as) if location.runs_as else BenchmarkFile(location)
