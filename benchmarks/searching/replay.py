"""The search against recordings of whole spaces: how many tries come within 2% of the best, beside random search.

python benchmarks/searching/replay.py                      # those in recordings/, which are runs of spaces/
python benchmarks/searching/replay.py grid.parquet ...     # each shape of a run that tried every config
python benchmarks/searching/replay.py cache.json.gz ...    # Kernel Tuner's cache files

A search's budget is a share of the space. It runs alone, and then after searches of the file's other shapes, with the
same budget.
"""

import argparse
import gzip
import itertools
import json
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from farm.matrix.spaces import Dimension, Space, Spaces, generation_size
from farm.parameters import Parameter
from farm.records import canonical_json, parsed
from farm.search.evidence import Times
from farm.search.proposals import next_generation

CLOSE = 1.02
CHANCES = 0.5, 0.9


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
        for row in (row for row in pq.read_table(path).to_pylist() if row["config"] != "{}"):
            title = " ".join(row[name] for name in ("benchmark", "provider", "mode", "params"))
            shapes.setdefault(title, {})[row["config"]] = row["median_us"]
        yield from shapes.items()
        return
    found = json.loads(gzip.decompress(path.read_bytes()))
    configs = (canonical_json({key: one[key] for key in found["tune_params_keys"]}) for one in found["cache"].values())
    times = (one["time"] if isinstance(one["time"], float) else None for one in found["cache"].values())
    yield f"{found['kernel_name']} on {found['device_name']}", dict(zip(configs, times, strict=True))


def generations(recording: Times, space: Space, budget: int, seed: int, neighbours: Sequence[Times]) -> Iterator[Times]:
    """All that has been tried, after each one."""
    rng, size = random.Random(seed), generation_size(budget)
    tried = {config: recording[config] for config in itertools.islice(space.draws(rng), size)}
    yield tried
    while count := min(size, budget - len(tried)):
        tried = tried | {one: recording[one] for one in next_generation(space, tried, neighbours, tried, count, rng)}
        yield tried


def tries_needed(recording: Times, steps: Iterator[Times]) -> float:
    """Counted in whole generations. It is infinite if the budget is not enough."""
    goal = CLOSE * min(filter(None, recording.values()))
    return next((len(tried) for tried in steps if any(time and time <= goal for time in tried.values())), math.inf)


def random_tries(recording: Times, chance: float) -> int:
    """After which random search has come close with this chance."""
    goal = CLOSE * min(filter(None, recording.values()))
    close, missed = sum(bool(time and time <= goal) for time in recording.values()), 1.0
    for count in itertools.count():
        if missed <= 1 - chance:
            return count
        missed *= 1 - close / (len(recording) - count)
    raise AssertionError


def summary(needed: list[float]) -> str:
    enough = [sorted(needed)[math.ceil(chance * len(needed)) - 1] for chance in CHANCES]
    tries = " and ".join(f"{one:,}" if math.isfinite(one) else "over the budget" for one in enough)
    return f"{tries}; {sum(map(math.isfinite, needed))} of {len(needed)} seeds came close"


def replay(shapes: dict[str, Times], share: float, seeds: range) -> None:
    spaces = {title: RecordedSpace(recording) for title, recording in shapes.items()}

    def search(title: str, seed: int, neighbours: Sequence[Times] = ()) -> Iterator[Times]:
        return generations(shapes[title], spaces[title], int(share * len(shapes[title])), seed, neighbours)

    for title, recording in shapes.items():
        print(f"{title}, {len(recording):,} configs")
        print(f"  Random search: {' and '.join(f'{random_tries(recording, one):,}' for one in CHANCES)}")
        print(f"  Alone: {summary([tries_needed(recording, search(title, seed)) for seed in seeds])}", flush=True)
        if others := [other for other in shapes if other != title]:
            earlier = {seed: [list(search(other, seed))[-1] for other in others] for seed in seeds}
            needed = [tries_needed(recording, search(title, seed, earlier[seed])) for seed in seeds]
            print(f"  After the other shapes: {summary(needed)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="*", type=Path, default=sorted(Path(__file__).with_name("recordings").iterdir()))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--share", type=float, default=0.1)
    arguments = parser.parse_args()
    print("The tries after which half of the seeds, and 9 in 10, are within 2% of the best")
    for path in arguments.files:
        replay(dict(recordings(path)), arguments.share, range(100, 100 + arguments.seeds))
