"""Runs a matrix through the farm, and compares providers within that one run."""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

Row = dict[str, Any]

OURS = {"triton", "cuda", "chunk", "fused_chunk", "fused_recurrent", "parallel", "packed", "fused"}
OURS |= {"default", "rows", "entries", "tiles"}
TORCH_SPARSE = ["coo", "coo_gather", "coo_hybrid", "csr", "csr_batched"]


def measured(matrix: str, file: Path, *options: str) -> list[Row]:
    """The rows of `file`, which is made first if it is not there. A family's may lie in a run of `all`."""
    if not file.exists():
        subprocess.run([sys.executable, "-m", "farm", "run", matrix, "-o", file, *options], stdout=sys.stderr)
    rows = pq.read_table(file).to_pylist()
    rows = [row for row in rows if row["source"].startswith(f"farm_kernels.{matrix}.")] or rows
    print_setups(rows)
    for row in rows:
        if row["status"] != "ok":
            cause = (row["detail"] or "").partition("\n")[0]
            print(f"not timed: {row['provider']} {row['mode']} {row['params']}: {row['status']}: {cause}")
    return rows


def print_setups(rows: Iterable[Row]) -> None:
    """A row that never ran has none."""
    for setup in {(row["gpu_name"], row["torch_version"], row["triton_version"]) for row in rows} - {(None,) * 3}:
        print("{}, torch {}, Triton {}".format(*setup))


def table(titles: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    """In Markdown."""
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (titles, ["---"] * len(titles), *lines))


def is_timed(row: Row) -> bool:
    return row["status"] == "ok" and row["checked"]


def print_checks(rows: Iterable[Row]) -> None:
    own = [row for row in rows if row["provider"] in OURS]
    errors = [row["rel_error"] for row in own if is_timed(row)]
    print(f"{len(errors)} of our {len(own)} rows are ok and checked, with errors up to {max(errors, default=0):.1e}")


def duels(rows: Iterable[Row], mode: str, ours: Sequence[str], peers: Sequence[str]) -> list[tuple[Row, Row]]:
    """At each point, the fastest checked row of ours and of the peers. A point that lacks either is an error."""
    points = defaultdict(list)
    for row in rows:
        if row["mode"] == mode:
            points[row["benchmark"], row["params"]].append(row)

    def fastest(rivals: list[Row], names: Sequence[str]) -> Row:
        timed = [row for row in rivals if row["provider"] in names and is_timed(row)]
        if not timed:
            sys.exit(f"none of {', '.join(names)} is timed at {json.loads(rivals[0]['params'])}")
        return min(timed, key=lambda row: row["median_us"])

    return [(fastest(rivals, ours), fastest(rivals, peers)) for rivals in points.values()]


def speedup(duel: tuple[Row, Row]) -> float:
    return duel[1]["median_us"] / duel[0]["median_us"]


def summary(pairs: Sequence[tuple[Row, Row]]) -> str:
    ratios = [speedup(duel) for duel in pairs]
    return f"geometric mean {statistics.geometric_mean(ratios):.2f}×, from {min(ratios):.2f}× to {max(ratios):.2f}×"
