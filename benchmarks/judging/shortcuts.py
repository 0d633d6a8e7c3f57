"""What both judges make of each kind of shortcut. The honest work takes 5 ms.

python benchmarks/judging/shortcuts.py OUT.parquet
"""

import sys
from pathlib import Path

import torch  # noqa: F401, once for every fork
from judges import by_farm, by_kernelbench, cold_caches

CONTEST = Path(__file__).parents[2] / "tests" / "benchmarks" / "contest"


def main(file: Path) -> None:
    problem, folder = CONTEST / "problem.py", CONTEST / "candidates"
    for row in by_farm(problem, folder, file)[1]:
        with cold_caches() as scratch:
            code = (folder / f"{row['provider']}.py").read_text()
            (whole := scratch / "whole.py").write_text(
                code.replace("from base import Honest", (folder / "base.py").read_text())
            )
            _, verdict = by_kernelbench(problem, whole, "cuda", scratch, start="fork")
        ours = f"{row['median_us']:,.0f} µs" if row["median_us"] else row["status"]
        theirs = f"{verdict['us']:,.0f} µs" if verdict["is_right"] else "refused"
        print(f"| {row['provider']} | {ours} | {theirs} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
