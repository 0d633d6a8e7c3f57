"""Our LayerNorm against the fastest of torch, torch.compile, Liger and FLA at each point of its matrix.

python benchmarks/layernorm.py layernorm.parquet
"""

import sys
from pathlib import Path

from ratios import duels, measured, print_checks, speedup, summary

rows = measured("layernorm", Path(sys.argv[1]), "--gpus", "0")
print_checks(rows)
for mode in ("fwd", "fwd_bwd"):
    pairs = duels(rows, mode, ["triton"], ["torch", "compile", "liger", "fla"])
    print(f"\n{mode}: {summary(pairs)}")
    for ours, peer in pairs:
        point = "{param_dtype:9} {param_b} × {param_m:4} × {param_k:5}".format(**ours)
        times = f"{ours['median_us']:7.1f} µs  {peer['provider']:>8} {peer['median_us']:7.1f} µs"
        print(f"  {point} {times}  {speedup((ours, peer)):.2f}×")
