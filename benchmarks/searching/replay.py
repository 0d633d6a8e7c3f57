"""The search against recordings of whole spaces: how many tries come within 2% of the best, beside random search.

python benchmarks/searching/replay.py grid.parquet ...     # each shape of a run that tried every config
python benchmarks/searching/replay.py cache.json.gz ...    # Kernel Tuner's cache files

Each search has a tenth of the space as its budget, and knows nothing of other shapes.
"""

import argparse
import gzip
import itertools
import json
import math
import random
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import farm
from farm.matrix.spaces import Dimension, Space, Spaces, generation_size
from farm.parameters import Parameter
from farm.records import canonical_json, parsed
from farm.search.evidence import Times
from farm.search.proposals import next_generation

CLOSE = 1.02


class RecordedSpace(Space):
    """What was not recorded is what `where` would leave out."""

    def __init__(self, recording: Times) -> None:
        self._recording, configs = recording, list(map(parsed, recording))
        values = {name: sorted({config[name] for config in configs}) for name in configs[0]}
        dimensions = [Dimension([Parameter(name)], [[one] for one in own]) for name, own in values.items()]
        super().__init__(Spaces({"": dimensions}), None, {}, "", "")

    def _allows(self, config: dict[str, Any]) -> bool:
        return canonical_json(config) in self._recording


def recordings(path: Path) -> Iterator[tuple[str, Times]]:
    if path.suffix == ".parquet":
        shapes: dict[str, Times] = {}
        for row in (row for row in farm.read(path).to_pylist() if row["config"] != "{}"):
            title = " ".join(row[name] for name in ("benchmark", "provider", "mode", "params"))
            shapes.setdefault(title, {})[row["config"]] = row["median_us"]
        yield from shapes.items()
        return
    found = json.loads(gzip.decompress(path.read_bytes()))
    configs = (canonical_json({key: one[key] for key in found["tune_params_keys"]}) for one in found["cache"].values())
    times = (one["time"] if isinstance(one["time"], float) else None for one in found["cache"].values())
    yield f"{found['kernel_name']} on {found['device_name']}", dict(zip(configs, times, strict=True))


def tries_needed(recording: Times, space: Space, seed: int) -> float:
    """Counted in whole generations. It is infinite if the budget is not enough."""
    budget, rng = len(recording) // 10, random.Random(seed)
    goal = CLOSE * min(filter(None, recording.values()))
    tried = {config: recording[config] for config in itertools.islice(space.draws(rng), generation_size(budget))}
    while not any(time and time <= goal for time in tried.values()):
        if not (size := min(generation_size(budget), budget - len(tried))):
            return math.inf
        tried |= {config: recording[config] for config in next_generation(space, tried, [], tried, size, rng)}
    return len(tried)


def random_tries(recording: Times, chance: float) -> int:
    """After which random search has come close with this chance."""
    goal = CLOSE * min(filter(None, recording.values()))
    close, missed = sum(bool(time and time <= goal) for time in recording.values()), 1.0
    for count in itertools.count():
        if missed <= 1 - chance:
            return count
        missed *= 1 - close / (len(recording) - count)
    raise AssertionError


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    for title, recording in (one for path in arguments.files for one in recordings(path)):
        space = RecordedSpace(recording)
        needed = sorted(tries_needed(recording, space, 100 + seed) for seed in range(arguments.seeds))
        found, nine_in_ten = sum(map(math.isfinite, needed)), needed[math.ceil(0.9 * len(needed)) - 1]
        print(
            f"{title}, {len(recording):,} configs: {found} of {len(needed)} seeds came close. "
            f"Tries: {statistics.median(needed):,.0f} as a median and {nine_in_ten:,} for 9 in 10; "
            f"random search needs {random_tries(recording, 0.5):,} and {random_tries(recording, 0.9):,}",
            flush=True,
        )
