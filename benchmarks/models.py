"""From one run of the `models` matrix, our ratios to the best peer, for the shapes kept out and for the rest.

python benchmarks/models.py models.parquet
"""

import json
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from ratios import OURS, Row, is_timed, print_checks, print_setups, speedup, table

Duel = tuple[Row, Row]
PASSES = {"forward": ("fwd", "inference"), "`fwd_bwd`": ("fwd_bwd",)}


class Contest(NamedTuple):
    title: str
    benchmark: str
    ours: str
    targets: tuple[tuple[float, float], ...]  # for each of PASSES: the least mean, and the least ratio at a point
    is_scattered: bool = False


CONTESTS = [
    Contest("LayerNorm", "layernorm", "triton", ((0.98, 0.9), (1.35, 1.05))),
    Contest("Chunked GLA", "gla", "chunk", ((2.5, 1.5), (1.8, 1.3))),
    Contest("Chunked retention", "retention", "chunk", ((1.8, 1.2), (1.7, 1.2))),
    Contest("Sparse attention, banded and in blocks", "sparse_attention", "fused", ((1.0, 0.85),) * 2),
    Contest("Sparse attention, scattered", "sparse_attention", "fused", ((2.0, 1.2),) * 2, is_scattered=True),
    Contest("SwiGLU", "swiglu", "fused", ((1.04, 0.98),) * 2),
    Contest("SwiGLU, packed", "swiglu", "packed", ((1.04, 0.98),) * 2),
    Contest("Products", "einsum_product", "triton", ((0.99, 0.9),)),
]


def points_of(rows: Sequence[Row], contest: Contest, modes: Sequence[str]) -> list[list[Row]]:
    points = defaultdict(list)
    for row in rows:
        is_scattered = row.get("param_mask") == "uniform"
        if (row["benchmark"], is_scattered) == (contest.benchmark, contest.is_scattered) and row["mode"] in modes:
            points[row["params"], row["mode"]].append(row)
    return list(points.values())


def duel_at(rivals: Sequence[Row], ours: str) -> Duel | None:
    own = [row for row in rivals if is_timed(row) and row["provider"] == ours]
    peers = [row for row in rivals if is_timed(row) and row["provider"] not in OURS]
    return (own[0], min(peers, key=lambda row: row["median_us"])) if own and peers else None


def lacks_a_peer(rivals: Sequence[Row]) -> bool:
    due = (row for row in rivals if (row["provider"], row["status"]) != ("flex_autotune_64", "skipped"))  # by design
    return any(row["provider"] not in OURS and not is_timed(row) for row in due)


def spelled(row: Row) -> str:
    params = json.loads(row["params"])
    sizes = " ".join(f"{name}={value}" for name, value in params.items() if name not in ("model", "kept_out", "dtype"))
    return f"{params.get('model')} ({sizes}, {row['mode']})"


def figures(points: Sequence[Sequence[Row]], ours: str, target: tuple[float, float]) -> list[str]:
    duels = [duel for rivals in points if (duel := duel_at(rivals, ours))]
    count, wanted = f"{len(duels)} of {len(points)}", "{:g}×, {:g}×".format(*target)
    if not duels:
        return [count, "", "", wanted, "unknown", ""]
    mean, worst = statistics.geometric_mean(map(speedup, duels)), min(duels, key=speedup)
    has_all_points = len(duels) == len(points)
    if speedup(worst) < target[1] or (has_all_points and mean < target[0]):
        verdict = "no"  # a missing peer could only lower the ratios
    else:
        verdict = "yes" if has_all_points and not any(map(lacks_a_peer, points)) else "unknown"
    where = f"{spelled(worst[0])} against {worst[1]['provider']}"
    return [count, f"{mean:.2f}×", f"{speedup(worst):.2f}×", wanted, verdict, where]


def print_table(heading: str, rows: Sequence[Row]) -> None:
    titles = ["", "Pass", "Points timed", "Over the best peer", "Worst", "Targets", "Met", "The worst point"]
    lines = []
    for contest in CONTESTS:
        for (name, modes), target in zip(PASSES.items(), contest.targets, strict=False):
            if points := points_of(rows, contest, modes):
                lines.append([contest.title, name, *figures(points, contest.ours, target)])
    print(f"\n{heading}\n", table(titles, lines), sep="\n")


def print_gaps(rows: Sequence[Row]) -> None:
    gaps = Counter(
        (row["benchmark"], row["provider"], row["status"], (row["detail"] or "not checked").partition("\n")[0][:200])
        for row in rows
        if not is_timed(row)
    )
    if gaps:
        print("\nThe ratios leave out these rows. If one is a peer's, they may be too high.")
    for (benchmark, provider, status, cause), count in gaps.items():
        print(f"  {benchmark} {provider}: {count} {status}: {cause}")


def main(file: Path) -> None:
    rows = [row for row in pq.read_table(file).to_pylist() if row.get("param_model")]
    if not rows:
        sys.exit(f"{file} has no rows of the models matrix; make it with `farm run models -o {file}`")
    print_setups(rows)
    print_checks(rows)
    for heading, is_kept_out in (("Kept out of tuning", True), ("Open to tuning", False)):
        if part := [row for row in rows if bool(row.get("param_kept_out")) == is_kept_out]:
            print_table(heading, part)
    print_gaps(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
