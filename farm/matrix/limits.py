"""Refuses a matrix that is too large, without expanding it."""

from farm.matrix.schema import Bench, Matrix

MAX_CASES = 5_000_000


def enforce_limits(matrix: Matrix, benches: list[Bench], providers: list[int] | None) -> None:
    providers = providers or [len(bench.providers or "?") for bench in benches]
    counts = [
        bench.most_cases(count) * max(1, len(matrix.variants)) for bench, count in zip(benches, providers, strict=True)
    ]
    if sum(counts) > MAX_CASES:
        largest = benches[counts.index(max(counts))]
        sizes = " × ".join(f"{axis.length:,} {','.join(axis.names)}" for axis in largest.axes)
        raise matrix.place.error(
            f"it has {sum(counts):,} cases before `where` and `exclude`, and the limit is {MAX_CASES:,}. "
            f"Split it into runs. The largest table has {sizes}."
        )
    for bench, count in zip(benches, counts, strict=True):
        if bench.where:
            bench.where.require_affordable(count)
