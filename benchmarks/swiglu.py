"""Our SwiGLU against eager torch, and against the faster of torch.compile and Liger, at each point of its matrix.

python benchmarks/swiglu.py swiglu.parquet
"""

import statistics
import sys
from pathlib import Path

from ratios import duels, measured, print_checks, speedup, summary

POINT = "{param_dtype:9} bias={param_bias!s:5} {param_b:5} × {param_i:4} × {param_h:5}"

rows = measured("swiglu", Path(sys.argv[1]), "--gpus", "0")
print_checks(rows)
for provider in ("packed", "fused"):
    for mode in ("fwd", "bwd", "inference"):
        with_eager, with_peer = (duels(rows, mode, [provider], rivals) for rivals in (["eager"], ["compile", "liger"]))
        print(f"\n{provider} {mode}\n  over eager: {summary(with_eager)}\n  over the best peer: {summary(with_peer)}")
        for (ours, eager), (_, peer) in zip(with_eager, with_peer, strict=True):
            ratios = f"eager {speedup((ours, eager)):.2f}×  {peer['provider']:>7} {speedup((ours, peer)):.2f}×"
            print(f"  {POINT.format(**ours)} {ours['median_us']:9.1f} µs  {ratios}")

    # The peak of a `bwd` row includes its forward pass.
    pairs = duels(rows, "bwd", [provider], ["eager"])
    shares = [ours["peak_memory_bytes"] / eager["peak_memory_bytes"] for ours, eager in pairs]
    savings = f"{1 - statistics.geometric_mean(shares):.0%} under eager's, from {1 - max(shares):.0%}"
    print(f"\n{provider}, peak memory of forward and backward: geometric mean {savings} to {1 - min(shares):.0%}")
