"""What farm's tuning has to beat: `triton.autotune` at its defaults. It checks nothing, so it gets no wrong config.

python by_autotune.py SPACE.json CHOSEN.json
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import planted
import torch
import triton
from matmul import matmul_kernel

LAUNCH_OPTIONS = ("num_warps", "num_stages")


def as_config(values: dict[str, int]) -> triton.Config:
    tiles = {key: value for key, value in values.items() if key not in LAUNCH_OPTIONS}
    return triton.Config(tiles, **{key: values[key] for key in LAUNCH_OPTIONS})


def choose(m: int, n: int, k: int) -> dict[str, Any]:
    a, b, c = (torch.randn(shape, dtype=torch.float16, device="cuda") for shape in ((m, k), (k, n), (m, n)))
    matmul_kernel[1, 1](a, b, c, m, n, 0, 16, 16, 16)  # or what Triton does once would count as tuning
    started = time.perf_counter()
    tuned[lambda tiles: (triton.cdiv(n, tiles["BN"]), triton.cdiv(m, tiles["BM"]))](a, b, c, m, n, k)
    best, tuning_s = tuned.best_config, time.perf_counter() - started
    found = {"config": best.kwargs | {key: getattr(best, key) for key in LAUNCH_OPTIONS}, "tuning_s": tuning_s}
    if "planted" in space:
        planted_ms = triton.testing.do_bench(
            lambda: planted.tiled(a, b, shirks=True, **space["planted"]), rep=5, warmup=1, return_mode="median"
        )
        found["planted_share"] = planted_ms / tuned.configs_timings[best][0]
    return found


space = json.loads(Path(sys.argv[1]).read_text())
tuned = triton.autotune([as_config(values) for values in space["configs"]], key=["m", "n", "k"])(matmul_kernel)
Path(sys.argv[2]).write_text(json.dumps([choose(**shape) for shape in space["shapes"]]))
