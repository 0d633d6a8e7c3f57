"""Our kernels on the families' matrices, taking turns with those of another checkout on the same tensors.

python benchmarks/regressions.py OTHER_CHECKOUT/kernels [MATRIX ...]

A ratio over 1 means that this checkout is faster. No answer is checked: `farm run all` does that.
"""

import argparse
import importlib
import json
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

import farm
from farm.matrix.planning import plan_run
from farm.matrix.request import Request
from farm.measuring.keywords import arguments_for
from farm.records import Group, Suite
from farm.sources.builtins import builtin_benchmarks
from ratios import OURS, table

NOW, BEFORE = "farm_kernels", "earlier_kernels"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LEAST = 0.97
REPEATS = 3  # of a case that seems to lose, which then counts with their median


def import_renamed(kernels: Path, folder: Path) -> None:
    """Under one name, the code that einsum generates would import from the wrong checkout."""
    for file in shutil.copytree(kernels / NOW, folder / BEFORE).rglob("*.py"):
        file.write_text(file.read_text().replace(NOW, BEFORE))
    sys.path.insert(0, str(folder))


def benchmark_in(package: str, name: str) -> Any:
    module, attribute = builtin_benchmarks()[name]
    return getattr(importlib.import_module(module.replace(NOW, package)), attribute)


def on_tensors(provider: Any, inputs: Sequence[Any]) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    """Its other arguments stay its own, since a pattern is of its checkout's class."""
    arguments = provider.prepare(*inputs) if provider.prepare else inputs
    others = [... if isinstance(one, torch.Tensor) else one for one in arguments]

    def call(*tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        return provider.function(*(next(given) if one is ... else one for one in others))

    return call, [one for one in arguments if isinstance(one, torch.Tensor)]


def speedup(suite: Suite, inputs: farm.Inputs, provider: str, mode: str) -> tuple[float, float]:
    """The ratio, and this checkout's microseconds."""
    before, _ = on_tensors(benchmark_in(BEFORE, suite.benchmark).providers[provider], inputs.args)
    now, tensors = on_tensors(benchmark_in(NOW, suite.benchmark).providers[provider], inputs.args)
    with torch.autocast(DEVICE, inputs.autocast, enabled=inputs.autocast is not None):
        rivals = {"before": before, "now": now}
        rows = farm.measure(rivals, *tensors, mode=mode, max_time=suite.measure.max_time).to_pylist()
    if failed := [row for row in rows if row["status"] != "ok"]:
        raise RuntimeError(f"{failed[0]['provider']} is {failed[0]['status']}: {failed[0]['detail']}")
    return rows[0]["median_us"] / rows[1]["median_us"], rows[1]["median_us"]


def ratios_in(suite: Suite, group: Group) -> Iterator[tuple[str, float]]:
    benchmark = benchmark_in(NOW, suite.benchmark)
    with torch.device(DEVICE):
        inputs = benchmark(**arguments_for(benchmark.make_inputs, json.loads(group.params)))
    for case in (one for one in group.cases if one.provider in OURS):
        title = f"{suite.benchmark} | {case.provider} | {case.mode}"
        try:
            tries = [speedup(suite, inputs, case.provider, case.mode)]
            if tries[0][0] < LEAST:
                tries += [speedup(suite, inputs, case.provider, case.mode) for _ in range(REPEATS - 1)]
        except RuntimeError as error:
            print(f"not timed: {title} {group.params}: {error}", flush=True)
            continue
        ratio, us = statistics.median_low(tries)
        print(f"{ratio:.3f}× at {us:.1f} µs: {title} {group.params}", flush=True)
        yield title, ratio


def groups_of(matrices: Sequence[str]) -> Iterator[tuple[Suite, Group]]:
    for plan in (plan_run(Request(matrix), print) for matrix in matrices):
        yield from ((plan.suites[group.suite], group) for group in plan.groups())


def main(matrices: Sequence[str]) -> None:
    found = defaultdict(list)
    for suite, group in groups_of(matrices):
        for title, ratio in ratios_in(suite, group):
            found[title].append(ratio)
    lines = []
    for title, ratios in found.items():
        mean, lost = statistics.geometric_mean(ratios), sum(one < LEAST for one in ratios)
        lines.append([*title.split(" | "), len(ratios), f"{mean:.3f}×", f"{min(ratios):.3f}×", lost])
    titles = "Benchmark", "Provider", "Mode", "Points", "Geometric mean", "Worst", f"Under {LEAST}×"
    print("", table(titles, lines), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("before", type=Path, help="another checkout's kernels folder")
    parser.add_argument("matrices", nargs="*", default=["all"])
    options = parser.parse_args()
    if not (options.before / NOW).is_dir():
        parser.error(f"{options.before} has no {NOW}")
    with tempfile.TemporaryDirectory() as renamed:
        import_renamed(options.before, Path(renamed))
        main(options.matrices)
