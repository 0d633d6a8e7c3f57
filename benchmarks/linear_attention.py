"""Our linear attention against FLA's: on its matrix, at the extremes, and on a first call with nothing compiled.

python benchmarks/linear_attention.py FOLDER
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ratios import duels, measured, print_checks, speedup, summary

RIVALS = [
    ("gla", ["chunk", "fused_chunk"], "fla_chunk"),
    ("retention", ["chunk"], "fla_chunk"),
    ("gla", ["fused_recurrent"], "fla_fused_recurrent"),
    ("retention", ["parallel"], "fla_parallel"),
]
FIRST_CALL = """
import sys, time, torch
from farm_kernels.linear_attention import benchmark
family = getattr(benchmark, sys.argv[1])
with torch.device("cuda"):
    inputs = family(t=4096).args
upstream = torch.randn_like(inputs[2])
started = time.perf_counter()
torch.autograd.grad(family.providers[sys.argv[2]].function(*inputs), inputs, upstream)
torch.cuda.synchronize()
print(f"first call of {sys.argv[1]} {sys.argv[2]}, forward and backward: {time.perf_counter() - started:.1f} s")
"""

folder = Path(sys.argv[1])
os.environ["FLA_CACHE_RESULTS"] = "0"  # or FLA would keep, for the extremes, the configs that it chose for the matrix
rows = measured("linear_attention", folder / "matrix.parquet", "--gpus", "0")
print_checks(rows)
for benchmark, ours, peer in RIVALS:
    own_rows = [row for row in rows if row["benchmark"] == benchmark]
    for mode in ("fwd", "fwd_bwd"):
        pairs = duels(own_rows, mode, ours, [peer])
        print(
            f"{benchmark} {'/'.join(ours)} {mode}, T ≥ 1024: {summary([p for p in pairs if p[0]['param_t'] >= 1024])}"
        )
        print(
            "  "
            + "  ".join(f"{pair[0]['param_t']}: {pair[0]['median_us']:.0f} µs {speedup(pair):.2f}×" for pair in pairs)
        )

extremes = str(Path(__file__).with_name("linear_attention_extremes.toml"))
rows = measured(extremes, folder / "extremes.parquet", "--gpus", "0")
for mode in ("fwd", "fwd_bwd"):
    for pair in duels(rows, mode, ["chunk", "fused_chunk"], ["fla_chunk"]):
        print("{benchmark} {provider} {mode} {params}: {median_us:.0f} µs".format(**pair[0]), f"{speedup(pair):.2f}×")

with tempfile.TemporaryDirectory() as caches:
    calls = [
        subprocess.Popen(
            [sys.executable, "-c", FIRST_CALL, benchmark, provider],
            env=os.environ | {"TRITON_CACHE_DIR": f"{caches}/{benchmark}-{provider}"},
        )
        for benchmark, ours, _ in RIVALS
        for provider in ours
    ]
    sys.exit(max(abs(call.wait()) for call in calls))
