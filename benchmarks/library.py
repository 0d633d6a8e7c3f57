"""How soon the library answers, and whether `farm.measure` agrees with a worker. It uses a GPU if there is one.

python benchmarks/library.py
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import farm

EXAMPLES = Path(__file__).parent.parent / "examples"
SHAPES = [(128, 1024), (2048, 1024), (4096, 4096), (16384, 8192)] if torch.cuda.is_available() else []

sys.path.append(str(EXAMPLES))


def seconds(call: Callable[[], object], times: int) -> list[float]:
    took = []
    for _ in range(times):
        started = time.perf_counter()
        call()
        took.append(time.perf_counter() - started)
    return took


def matrix(shapes: list[tuple[int, int]], *providers: str) -> dict[str, object]:
    bench = {"benchmark": f"{EXAMPLES}/softmax.py:softmax", "providers": providers, "axes": {("rows", "cols"): shapes}}
    return {"bench": [bench]}


with farm.Client() as client:
    client.start_workers(**{"gpus": 0} if SHAPES else {"cpus": 1})
    one_case = matrix([(128, 1024)], "triton" if SHAPES else "torch")
    first, second, *later = seconds(lambda: next(client.submit(one_case).rows()), 12)
    print(f"submit to its row: {first:.2f} s at first, {second:.2f} s the second time, then {max(later):.2f} s at most")
    by_worker = client.submit(matrix(SHAPES, "torch", "triton")).table().to_pylist() if SHAPES else []

for rows, cols in SHAPES:
    from softmax import eager, fused

    x, tables = torch.randn(rows, cols, dtype=torch.float16, device="cuda"), []
    functions = {"torch": eager, "triton": fused}
    first, *warm = seconds(lambda: tables.append(farm.measure(functions, x, reference="torch")), 6)  # noqa: B023
    print(f"{rows} × {cols}: farm.measure takes {first:.2f} s at first, then {max(warm):.3f} s at most")
    for index, row in enumerate(one for one in by_worker if (one["param_rows"], one["param_cols"]) == (rows, cols)):
        ratios = [table["median_us"][index].as_py() / row["median_us"] for table in tables]
        spread = f"{statistics.median(ratios):.3f}× ({min(ratios):.3f} to {max(ratios):.3f})"
        print(f"  {row['provider']}: {row['median_us']:.2f} µs on a worker, and in this process {spread}")
