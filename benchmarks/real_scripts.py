"""An unchanged benchmark script under `python` and under `farm run`, each as a whole command.

python benchmarks/real_scripts.py [--cpu] [--warm-only] FOLDER SCRIPT [-- ARGUMENTS]

A cold run starts with empty caches for Triton and torch.compile, and a warm one has what that side's cold run left.
--warm-only spares `python` its cold run, which takes minutes, and gives it farm's caches.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from caches import caches_in

FARM = [sys.executable, "-m", "farm"]
LONGEST_WAIT_S = 25


class Side:
    """Has a working folder and caches of its own."""

    def __init__(self, folder: Path, log: Path) -> None:
        self._folder, self._log = folder, log
        self._env = os.environ | caches_in(folder)

    def seconds(self, *command: object) -> float:
        with self._log.open("a") as log:
            started = time.perf_counter()
            code = subprocess.call(list(map(str, command)), cwd=self._folder, env=self._env, stdout=log, stderr=log)
        if code:
            sys.exit(f"{' '.join(map(str, command))} exited with {code}; see {self._log}")
        return time.perf_counter() - started

    def wait_for_libraries(self) -> None:
        """An idle worker imports those of its last script, as it would while the user edits."""
        deadline, command = time.monotonic() + LONGEST_WAIT_S, [*FARM, "workers", "logs"]
        while time.monotonic() < deadline and b"keeping the libraries" not in subprocess.check_output(
            command, env=self._env
        ):
            time.sleep(0.5)


@contextmanager
def side(log: Path) -> Iterator[Side]:
    with tempfile.TemporaryDirectory() as folder:
        yield Side(Path(folder), log)


def by_farm(own: Side, script: Path, arguments: list[str], folder: Path, device: list[str]) -> dict[str, float]:
    def run(kind: str, *options: str) -> float:
        file = folder / f"{script.stem}-{kind}.parquet"
        seconds = own.seconds(*FARM, "run", script, "-o", file, *options, *(["--", *arguments] if arguments else []))
        statuses = Counter(pq.read_table(file, columns=["status"])["status"].to_pylist())
        print(f"  farm, {kind}: {seconds:.1f} s, {dict(statuses)}", flush=True)
        return seconds

    seconds = {kind: run(kind, *device) for kind in ("cold", "warm")}
    own.seconds(*FARM, "workers", "start", *device)
    try:
        run("first")
        own.wait_for_libraries()
        return seconds | {"up": run("up")}
    finally:
        own.seconds(*FARM, "workers", "logs")  # which say why libraries were not kept
        own.seconds(*FARM, "workers", "stop")
        own.seconds(*FARM, "server", "stop")


def compare(script: Path, arguments: list[str], folder: Path, device: list[str], warm_only: bool) -> None:
    print(script.name)
    with side(folder / f"{script.stem}-farm.log") as farms, side(folder / f"{script.stem}-python.log") as pythons:
        ours = by_farm(farms, script, arguments, folder, device)
        if not warm_only:
            cold = pythons.seconds(sys.executable, script, *arguments)
            print(f"  python, cold: {cold:.1f} s, which is {cold / ours['cold']:.1f}×", flush=True)
        warm = (farms if warm_only else pythons).seconds(sys.executable, script, *arguments)
    ratios = f"{warm / ours['warm']:.1f}×, and {warm / ours['up']:.1f}× with workers up"
    print(f"  python, warm: {warm:.1f} s, which is {ratios}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--warm-only", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    workers = ["--cpus", "1"] if options.cpu else ["--gpus", "0"]
    compare(options.script.resolve(), options.arguments, options.folder.resolve(), workers, options.warm_only)
