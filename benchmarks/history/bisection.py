"""`farm bisect` on a 5% slowdown planted among 64 commits, five times, each from a cold start.

python benchmarks/history/bisection.py --gpus 0      # the 16 cases of sweeps/against.toml, of which two get slower
python benchmarks/history/bisection.py --cpus 2      # cases that sleep

Every commit edits the kernel's file, so none is passed over as unchanged, and two of them cannot be imported.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from farm.server.program import find_or_install

HERE = Path(__file__).parent
COMMITS, BROKEN = 64, 2
NAPS = '[[bench]]\nbenchmark = "padded.py:padded"\nproviders = "sleep"\naxes.ms = [20, 30]\n'

parser = argparse.ArgumentParser()
devices = parser.add_mutually_exclusive_group(required=True)
devices.add_argument("--gpus")
devices.add_argument("--cpus")
parser.add_argument("--seed", type=int, default=1000)
parser.add_argument("--repeats", type=int, default=5)
arguments = parser.parse_args()


def git(folder: Path, *words: str) -> str:
    command = ["git", "-c", "user.name=farm", "-c", "user.email=", *words]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def plant(folder: Path, rng: random.Random) -> list[str]:
    """Returns the good end, the culprit and the bad end."""
    if arguments.gpus:
        for name in ("against.toml", "workloads.py", "padded.py"):
            shutil.copy(HERE.with_name("sweeps") / name, folder)
    else:
        shutil.copy(HERE / "napping.py", folder / "padded.py")
        (folder / "against.toml").write_text(NAPS)
    culprit, text = rng.randint(1, COMMITS), (folder / "padded.py").read_text()
    broken = rng.sample([number for number in range(1, COMMITS) if number not in (culprit - 1, culprit)], BROKEN)
    git(folder, "init", "-q")
    hashes = []
    for number in range(COMMITS + 1):
        code = text.replace("PERCENT_WASTED = 0", f"PERCENT_WASTED = {5 * (number >= culprit)}")
        (folder / "padded.py").write_text(f"{code}\nVERSION = {'undefined' if number in broken else number}\n")
        git(folder, "add", ".")
        git(folder, "commit", "-qm", f"Commit {number}")
        hashes.append(git(folder, "rev-parse", "HEAD"))
    return [hashes[0], hashes[culprit], hashes[-1]]


path = f"{find_or_install(print).parent}{os.pathsep}{os.environ['PATH']}"
device = ["--gpus", arguments.gpus] if arguments.gpus else ["--cpus", arguments.cpus]
outcomes = []
for seed in range(arguments.seed, arguments.seed + arguments.repeats):
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        (folder := Path(scratch, "repository")).mkdir()
        good, culprit, bad = plant(folder, random.Random(seed))
        env = os.environ | {"FARM_HOME": f"{scratch}/home", "FARM_URL": "", "PATH": path}
        command = [sys.executable, "-m", "farm", "bisect", "against.toml", good, bad, *device]
        started = time.perf_counter()
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, env=env, stdout=pipe, stderr=pipe, text=True) as process:
            for line in process.stderr:
                print(f"{time.perf_counter() - started:5.1f} s  {line}", end="", flush=True)
            answer = process.stdout.read()
        outcomes.append((answer == f"{culprit}\n", time.perf_counter() - started))
        print(f"{'found' if outcomes[-1][0] else 'MISSED'} in {outcomes[-1][1]:.1f} s", flush=True)
found, slowest = sum(found for found, _ in outcomes), max(seconds for _, seconds in outcomes)
print(f"{found} of {len(outcomes)} found; the slowest took {slowest:.1f} s")
