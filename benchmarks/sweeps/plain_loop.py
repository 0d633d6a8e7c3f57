"""The script that farm has to beat: one process that calls `do_bench` on each case, and checks nothing.

python plain_loop.py CASES.json TIMES.json
"""

import functools
import itertools
import json
import statistics
import sys
from pathlib import Path

import torch
import triton.testing
import workloads


def benchmark_named(name: str) -> object:
    if name != "layernorm":
        return getattr(workloads, name)
    from farm_kernels.layernorm.benchmark import layernorm

    return layernorm


def both_passes(forward: functools.partial, upstream: torch.Tensor) -> None:
    torch.autograd.grad(forward(), [one for one in forward.args if getattr(one, "requires_grad", False)], upstream)


times = {}
cases = json.loads(Path(sys.argv[1]).read_text())
for (name, text), group in itertools.groupby(cases, lambda case: (case["benchmark"], case["params"])):
    benchmark = benchmark_named(name)
    params = {key: getattr(torch, value) if key == "dtype" else value for key, value in json.loads(text).items()}
    with torch.device("cuda"):
        inputs = benchmark(**params).args
    for case in group:
        call = functools.partial(benchmark.providers[case["provider"]].function, *inputs)
        if case["mode"] == "fwd_bwd":
            call = functools.partial(both_passes, call, torch.randn_like(call()))
        samples_ms = triton.testing.do_bench(call, return_mode="all")  # the default, with its samples kept
        times[case["case_id"]] = {
            "mean": 1e3 * statistics.fmean(samples_ms),
            "median": 1e3 * statistics.median(samples_ms),
        }
Path(sys.argv[2]).write_text(json.dumps(times))
