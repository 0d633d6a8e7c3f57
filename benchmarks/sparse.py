"""Our sparse attention against torch's sparse paths, against dense, and against our own best schedule.

python benchmarks/sparse.py sparse.parquet [sparse_extremes.parquet]
"""

import json
import sys
from pathlib import Path

from ratios import TORCH_SPARSE, Row, duels, measured, print_checks, speedup, summary

SCHEDULES = ["default", "rows", "entries", "tiles"]
EXTREMES = Path(__file__).with_name("sparse_extremes.toml")


def describe(row: Row) -> str:
    point = {"mask": "uniform", "k": "-"} | json.loads(row["params"])
    return "{mask:9} {b} × {m:4} × {k:>3} {sparsity:<5}".format(**point)


def over_unmasked(rows: list[Row], ours: Row) -> float:
    [yardstick] = [row for row in rows if row["params"] == ours["params"] and row["provider"] == "unmasked"]
    return speedup((ours, yardstick))


def report_operation(rows: list[Row]) -> None:
    on_patterns = [row for row in rows if row.get("param_mask") != "boolean"]
    with_peer, with_best = (duels(on_patterns, "fwd", ["default"], rivals) for rivals in (TORCH_SPARSE, SCHEDULES))
    print(f"\n{rows[0]['benchmark']}\n  over the fastest of torch's sparse paths: {summary(with_peer)}")
    large = [ours for ours, _ in with_peer if ours["param_m"] >= 1024 and ours["param_sparsity"] >= 0.9]
    least = min(over_unmasked(rows, ours) for ours in large)
    print(f"  over dense with no mask, from 90% sparsity and M=1,024 up: at least {least:.2f}×")
    print(f"  behind our best schedule: at most {max(1 / speedup(duel) for duel in with_best) - 1:.0%}")
    for (ours, peer), (_, best) in zip(with_peer, with_best, strict=True):
        print(
            f"  {describe(ours)} {ours['median_us']:8.1f} µs  {peer['provider']:>11} {speedup((ours, peer)):6.2f}×"
            f"  unmasked {over_unmasked(rows, ours):6.2f}×  {best['provider']:>7} {speedup((ours, best)):.2f}×"
            f"  {ours['peak_memory_bytes'] / 2**20:7.1f} MiB at the peak"
        )
    for ours, dense in duels(
        [row for row in rows if row.get("param_mask") == "boolean"], "fwd", ["default"], ["dense"]
    ):
        ratios = f"{'dense':>11} {speedup((ours, dense)):6.2f}×  unmasked {over_unmasked(rows, ours):6.2f}×"
        print(f"  {describe(ours)} {ours['median_us']:8.1f} µs  {ratios}")


for matrix, file in zip(["sparse", str(EXTREMES)], sys.argv[1:], strict=False):
    print(f"\n{Path(matrix).stem}")
    rows = measured(matrix, Path(file), "--gpus", "0")
    print_checks(rows)
    for benchmark in dict.fromkeys(row["benchmark"] for row in rows):
        report_operation([row for row in rows if row["benchmark"] == benchmark])
