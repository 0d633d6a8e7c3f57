"""What `farm.tuned` adds to a call, for a function and for a kernel whose launch does nothing.

python benchmarks/searching/overhead.py
"""

import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import torch
from triton.runtime import KernelInterface

import farm
from farm.tuning.table import Card, Table, Winner

CONFIG = {"BM": 128, "BN": 128, "BK": 64, "num_warps": 8, "num_stages": 3}


def function(a: Any, b: Any, c: Any, m: int, n: int, k: int, **config: int) -> None:
    pass


class Kernel(KernelInterface):
    fn, arg_names = staticmethod(function), ("a", "b", "c", "m", "n", "k")

    def run(self, *args: Any, **kwargs: Any) -> None:
        pass


def microseconds(statement: str) -> float:
    return min(timeit.repeat(statement, timer=time.process_time, number=20_000, repeat=15, globals=globals())) * 50


x, kernel = torch.ones(1), Kernel()
winners = [Winner({"m": 2**power, "n": 512, "k": 512}, CONFIG, 1.0) for power in range(12)]
with tempfile.TemporaryDirectory() as scratch:
    (path := Path(scratch, "table.json")).write_text(Table("", "", "", {"cpu": Card({}, winners)}).as_json())
    tuned_function, tuned_kernel = map(farm.tuned(path, key=["m", "n", "k"]), (function, kernel))
for title, callee in (("A function", "function"), ("A kernel", "kernel[1, 1]")):
    plain, tuned = f"{callee}(x, x, x, 100, 512, 512, **CONFIG)", f"tuned_{callee}(x, x, x, 100, 512, 512)"
    print(f"{title}: {microseconds(tuned) - microseconds(plain):.2f} µs more, over {microseconds(plain):.2f} µs")
