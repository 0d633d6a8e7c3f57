"""Our einsum against cuBLAS, torch.einsum and cuDNN for each kind in its matrix, and shift against a plain copy.

python benchmarks/einsum.py einsum.parquet
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from ratios import Row, duels, measured, print_checks, speedup, summary

KINDS = {
    "einsum_product": ("Products", "cublas"),
    "einsum_attention": ("Relative attention", "torch"),
    "einsum_convolution": ("Convolution", "cudnn"),
    "einsum_shift_convolution": ("Shift convolution", "cudnn"),
}
YARDSTICKS = ["matmul", "channels_last"]

rows = measured("einsum", Path(sys.argv[1]), "--gpus", "0")
print_checks(rows)
forward_us = {
    (row["benchmark"], row["params"], row["provider"]): row["median_us"] for row in rows if row["mode"] == "fwd"
}


def point(row: Row) -> str:
    return " ".join(f"{name}={value}" for name, value in json.loads(row["params"]).items())


def over(row: Row, provider: str) -> float | None:
    time = forward_us.get((row["benchmark"], row["params"], provider))
    return time and time / row["median_us"]


every_pair = []
for benchmark, (kind, peer) in KINDS.items():
    pairs = duels([row for row in rows if row["benchmark"] == benchmark], "fwd", ["triton"], [peer])
    if not pairs:
        continue
    every_pair += pairs
    print(f"\n{kind}, over {peer}: {summary(pairs)}")
    parts = defaultdict(list)
    for pair in pairs:
        params = json.loads(pair[0]["params"])
        parts[f"{len(params['image'])}-D" if "image" in params else params.get("spec")].append(pair)
    for part, some in parts.items():
        if part:
            print(f"  {part}: {summary(some)}")
        for ours, theirs in some:
            figures = f"{ours['median_us']:8.1f} µs {ours['tflops']:6.1f} TFLOP/s  error {ours['rel_error']:.0e}"
            others = "".join(f"  {name} {ratio:.2f}×" for name in YARDSTICKS if (ratio := over(ours, name)))
            print(f"    {point(ours):52} {figures}  {peer} {speedup((ours, theirs)):.2f}×{others}")
if every_pair:
    worst = min(every_pair, key=speedup)
    print(f"\nThe worst point: {speedup(worst):.2f}×, {worst[0]['benchmark']} {point(worst[0])}")

print("\nshift, as a share of a plain copy's bandwidth, largest input first")
shifts = [row for row in rows if (row["benchmark"], row["provider"], row["status"]) == ("shift", "cuda", "ok")]
for row in sorted(shifts, key=lambda row: -row["param_n"] * row["param_c"] * row["param_h"] * row["param_w"]):
    if share := over(row, "copy"):
        print(f"  {point(row):24} {row['mode']} {row['gbps']:6.0f} GB/s  {share:.0%}")
