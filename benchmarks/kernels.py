"""From one run of every family's matrix, the table of our ratios to the best peer and to the card's limit.

python benchmarks/kernels.py all.parquet
"""

import json
import statistics
import sys
from pathlib import Path

from ratios import TORCH_SPARSE, Row, duels, measured, print_checks, speedup, table

CONTESTS = [  # a title, a benchmark, ours and the peers
    ("LayerNorm", "layernorm", ["triton"], ["torch", "compile", "liger", "fla"]),
    ("Gated linear attention, chunked", "gla", ["chunk"], ["fla_chunk"]),
    ("Gated linear attention, recurrent", "gla", ["fused_recurrent"], ["fla_fused_recurrent"]),
    ("Retention, chunked", "retention", ["chunk"], ["fla_chunk"]),
    ("Retention, parallel", "retention", ["parallel"], ["fla_parallel"]),
    ("SwiGLU, packed", "swiglu", ["packed"], ["eager", "compile", "liger"]),
    ("SwiGLU", "swiglu", ["fused"], ["eager", "compile", "liger"]),
    ("SDDMM", "sddmm", ["default"], ["dense", *TORCH_SPARSE]),
    ("Masked product", "masked_matmul", ["default"], ["dense", *TORCH_SPARSE]),
    ("Sparse softmax", "sparse_softmax", ["default"], ["dense", *TORCH_SPARSE]),
    ("SpMM", "spmm", ["default"], ["dense", *TORCH_SPARSE]),
    ("Einsum: products", "einsum_product", ["triton"], ["cublas"]),
    ("Einsum: relative attention", "einsum_attention", ["triton"], ["torch"]),
    ("Einsum: convolution", "einsum_convolution", ["triton"], ["cudnn"]),
    ("Einsum: shift convolution", "einsum_shift_convolution", ["triton"], ["cudnn"]),
]
LEVEL = 0.98  # closer than this is within what two runs differ by


def share_of_limit(row: Row) -> float:
    """Of the card's measured bandwidth or matrix rate, whichever it is nearer to."""
    return max(row["bandwidth_share"] or 0, row["flops_share"] or 0)


rows = measured("all", Path(sys.argv[1]), "--gpus", "0")
print_checks(rows)
titles = "", "Mode", "Points", "Over the best peer", "Worst", "Points lost", "Of the card's limit, median and best"
lines, losses = [], []
for title, benchmark, ours, peers in CONTESTS:
    own_rows = [row for row in rows if row["benchmark"] == benchmark]
    for mode in dict.fromkeys(row["mode"] for row in own_rows):
        pairs = duels(own_rows, mode, ours, peers)
        ratios, shares = [speedup(pair) for pair in pairs], [share_of_limit(row) for row, _ in pairs]
        lost = [pair for pair in pairs if speedup(pair) < LEVEL]
        losses += [(title, pair) for pair in lost]
        figures = f"{statistics.geometric_mean(ratios):.2f}×", f"{min(ratios):.2f}×", len(lost)
        limit = f"{statistics.median(shares):.0%}, {max(shares):.0%}"
        lines.append([title, f"`{mode}`", len(pairs), *figures, limit])
print("", table(titles, lines), sep="\n")

print("\nWhere we lose, worst first:")
for title, (own, peer) in sorted(losses, key=lambda loss: speedup(loss[1])):
    point = " ".join(f"{name}={value}" for name, value in json.loads(own["params"]).items())
    print(f"  {speedup((own, peer)):.2f}× {peer['provider']}: {title}, {own['mode']}, {point}")
