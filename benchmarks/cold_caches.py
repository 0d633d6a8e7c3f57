"""Matrices with nothing compiled, and then again with what that run left, each as a whole command.

python benchmarks/cold_caches.py FOLDER layernorm swiglu
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from caches import caches_in


def seconds(matrix: str, kind: str, folder: Path, caches: str) -> float:
    file, env = folder / f"{Path(matrix).stem}-{kind}.parquet", caches_in(caches)
    command = [sys.executable, "-m", "farm", "run", matrix, "-o", file, "--gpus", "0"]
    started = time.perf_counter()
    subprocess.run(command, env=os.environ | env, stdout=sys.stderr, check=True)
    took = time.perf_counter() - started
    statuses = Counter(pq.read_table(file, columns=["status"])["status"].to_pylist())
    print(f"{matrix}, {kind}: {took:.1f} s, {dict(statuses)}", flush=True)
    return took


if __name__ == "__main__":
    folder, matrices = Path(sys.argv[1]), sys.argv[2:]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as caches:
        cold, warm = (sum(seconds(one, kind, folder, caches) for one in matrices) for kind in ("cold", "warm"))
    print(f"With {len(os.sched_getaffinity(0))} cores, {cold:.0f} s cold and {warm:.0f} s warm: {cold / warm:.2f}×")
