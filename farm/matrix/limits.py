"""Refuses a matrix that is too large, without expanding it."""

import math

from farm.matrix.schema import Bench, Matrix

MAX_CASES = 5_000_000


def enforce_limits(matrix: Matrix, benches: list[Bench], providers: list[int] | None) -> None:
    providers = providers or [len(bench.providers or "?") for bench in benches]
    counts = [
        bench.most_cases(count) * max(1, len(matrix.variants)) for bench, count in zip(benches, providers, strict=True)
    ]
    if sum(counts) > MAX_CASES:
        largest = benches[counts.index(max(counts))]
        sizes = [f"{axis.length:,} {','.join(axis.names)}" for axis in largest.axes]
        advice = "Split it into runs"
        if largest.tune and not largest.search:
            configs = sum(math.prod(axis.length for axis in axes) for axes in largest.tune.values())
            sizes.append(f"{configs:,} tuning configs")
            advice += ", or try only some of its configs with search = { cases = 300 }"
        raise matrix.place.error(
            f"it has {sum(counts):,} cases before `where` and `exclude`, and the limit is {MAX_CASES:,}. "
            f"{advice}. The largest table has {' × '.join(sizes)}."
        )
    for bench, count in zip(benches, counts, strict=True):
        if bench.where:
            bench.where.require_affordable(count)
