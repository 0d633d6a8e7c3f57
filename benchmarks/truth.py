"""What each timer reads, in microseconds, for a kernel that spins for a known time.

python benchmarks/truth.py FOLDER
"""

import csv
import functools
import importlib.util
import statistics
import subprocess
import sys
from pathlib import Path

import torch
import triton.testing
from torch.utils.benchmark import Timer

from ratios import measured
from sweeps.spins import spin

SWEEPS = Path(__file__).with_name("sweeps")


def by_nvbench(file: Path) -> dict[tuple[str, int], float]:
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bench")):
        return {}
    command = [sys.executable, SWEEPS / "spins_by_nvbench.py", "--csv", file, "--timeout", "0.5"]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        return {}
    rows = csv.DictReader(file.read_text().splitlines())
    return {
        (row["way"], int(row["us"])): 1e6 * float(row["GPU Time (sec)"]) for row in rows if row.get("GPU Time (sec)")
    }


def by_own_clock(way: str, us: int) -> float:
    """From the first spin's start to the last one's end. With two launches, the card's pause between them is in it."""
    stamps, spans = torch.zeros(2, dtype=torch.int64, device="cuda"), []
    for _ in range(9):
        spin.providers["plain"].function(2000, None)  # so that the call is queued whole before it starts
        spin.providers[way].function(us, stamps)
        torch.cuda.synchronize()
        spans.append(stamps.diff().item() / 1e3)
    return statistics.median(spans)


folder = Path(sys.argv[1])
rows = measured(str(SWEEPS / "spins.toml"), folder / "spins.parquet", "--gpus", "0")
nvbench = by_nvbench(folder / "nvbench.csv")
print("| Launch | Spins for | By its own clock | farm | `do_bench` | torch's Timer | nvbench |\n" + "| --- " * 7 + "|")
for row in sorted(rows, key=lambda row: list(spin.providers).index(row["provider"])):
    way, us = row["provider"], row["param_us"]
    call = functools.partial(spin.providers[way].function, us, None)
    readings = [by_own_clock(way, us), row["median_us"], 1e3 * triton.testing.do_bench(call)]
    torch.cuda.synchronize()
    readings += [1e6 * Timer("call()", globals={"call": call}).blocked_autorange().median, nvbench.get((way, us))]
    print(f"| {way} | {us} | " + " | ".join("not run" if one is None else f"{one:.1f}" for one in readings) + " |")
