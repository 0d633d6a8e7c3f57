"""Candidates an hour on one GPU, by `farm judge` and by KernelBench's evaluator.

python benchmarks/judging/throughput.py triton|cuda LEVELS_FOLDER OUT.parquet

KernelBench's evaluator gets a sample: one Triton candidate of every other problem, which has one of the two with
large inputs, or every eighth CUDA candidate. It builds all CUDA candidates.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from candidates import write_cuda, write_triton
from judges import build_as_kernelbench_does, by_farm, by_kernelbench, cold_caches

_FOR_EACH = 20  # problem


def main(backend: str, levels: Path, file: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        written = write_triton(levels, folder, _FOR_EACH) if backend == "triton" else write_cuda(levels, folder)
        farm_s, rows = by_farm(levels, folder, file)
        verdicts = dict(Counter(row["status"] for row in rows))
        print(
            f"farm: {len(rows)} candidates in {farm_s:.0f} s, or {3600 * len(rows) / farm_s:,.0f} an hour; {verdicts}"
        )
        everyone = [(problem, one) for problem, own in written.items() for one in own]
        sample = everyone[:: 2 * _FOR_EACH if backend == "triton" else 8]
        with cold_caches() as builds:
            started = time.perf_counter()
            if backend == "cuda":
                build_as_kernelbench_does([one for _, one in everyone], builds)
            theirs_s = time.perf_counter() - started
            print(f"KernelBench builds for {theirs_s:.0f} s")
            for problem, candidate in sample:
                took, verdict = by_kernelbench(problem, candidate, backend, builds)
                theirs_s += took * len(everyone) / len(sample)
                ours = next(row["median_us"] for row in rows if row["provider"] == candidate.stem)
                print(f"{candidate.stem}: {took:.1f} s, {verdict}; by farm {ours} µs")
    print(
        f"KernelBench: {theirs_s:.0f} s, {3600 * len(rows) / theirs_s:,.0f} an hour: {theirs_s / farm_s:.1f}× as long"
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
