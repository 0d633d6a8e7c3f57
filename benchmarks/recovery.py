"""How long after a crash the next case is running in a new process.

python benchmarks/recovery.py [OPTIONS OF farm run]
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

BENCHMARK = """
import ctypes, time, torch, farm

def note(event):
    with open({log!r}, "a") as log:
        print(event, time.monotonic(), file=log)

@farm.benchmark
def crashing(number: int):
    x = torch.ones(1024)
    note("loaded")
    return farm.Inputs(x)

@crashing.provider("segfault")
def segfault(x):
    note("crashes")
    ctypes.string_at(0)
"""
MATRIX = '[[bench]]\nbenchmark = "crashing.py:crashing"\naxes.number = { start = 1, stop = 6 }'

with tempfile.TemporaryDirectory() as folder:
    log = Path(folder, "log")
    Path(folder, "crashing.py").write_text(BENCHMARK.format(log=str(log)))
    Path(folder, "matrix.toml").write_text(MATRIX)
    subprocess.run([sys.executable, "-m", "farm", "run", "matrix.toml", *sys.argv[1:]], cwd=folder, capture_output=True)
    times = [float(line.split()[1]) for line in log.read_text().splitlines()]
gaps = [loaded - crashed for crashed, loaded in zip(times[1:-1:2], times[2::2], strict=True)]
print(f"from a crash to the next case's inputs: median {statistics.median(gaps):.2f} s, longest {max(gaps):.2f} s")
