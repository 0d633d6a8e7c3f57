"""`farm run --against` in a repository of its own: ten times on unchanged code, then on planted 3% slowdowns.

python benchmarks/against.py FOLDER
"""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

SWEEPS = Path(__file__).with_name("sweeps")
FARM = [sys.executable, "-m", "farm"]
THRESHOLD = ["--threshold", "2%"]
REPEATS = 10


def git(*arguments: str) -> None:
    subprocess.run(["git", "-c", "user.name=farm", "-c", "user.email=", *arguments], cwd=folder, check=True)


def against(name: str) -> tuple[int, list[dict[str, Any]]]:
    started = time.perf_counter()
    command = [*FARM, "run", "against.toml", "--against", "HEAD", *THRESHOLD, "--gpus", "0", "-o", f"{name}.parquet"]
    code = subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL).returncode
    took_s = time.perf_counter() - started
    command = [*FARM, "compare", f"{name}.parquet", *THRESHOLD, "--format", "json"]
    changes = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)
    print(f"{name}: exit {code} in {took_s:.1f} s, {dict(Counter(one['verdict'] for one in changes))}", flush=True)
    return code, changes


folder = Path(sys.argv[1])
folder.mkdir(parents=True)
for name in ("against.toml", "workloads.py", "padded.py"):
    shutil.copy(SWEEPS / name, folder)
git("init", "-q")
git("add", ".")
git("commit", "-qm", "The base")

unchanged = [against(f"unchanged-{number}") for number in range(REPEATS)]
widest = max(abs(change["ratio"] - 1) for _, changes in unchanged for change in changes)
print(f"{sum(code == 0 for code, _ in unchanged)} of {REPEATS} pass; no case moved by more than {widest:.2%}")

source = folder / "padded.py"
source.write_text(source.read_text().replace("PERCENT_WASTED = 0", "PERCENT_WASTED = 3"))
for change in against("planted")[1]:
    if change["verdict"] != "same" or change["benchmark"] == "padded":
        print(f"  {change['benchmark']} {change['params']}: {change['ratio']:.3f}×, {change['verdict']}")
