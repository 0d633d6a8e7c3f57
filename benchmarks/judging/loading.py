"""Whether all of KernelBench's problems load. It needs no GPU.

python benchmarks/judging/loading.py LEVELS_FOLDER
"""

import sys
from pathlib import Path

import torch

from farm.adapters.candidates import kernelbench
from farm.adapters.modules import module_from_text
from farm.matrix.contests.problems import find_problems
from farm.measuring.devices import Device


def load(code: str, place: str = "meta") -> None:
    device = Device()
    device.torch_device = torch.device(place)
    try:
        benchmark = kernelbench.benchmark_of(module_from_text("problem", code), torch.float32, 0, device)
    except RuntimeError as error:
        if "meta tensors" not in str(error):
            raise
        return load(code, "cpu")  # it reads a value as it is constructed
    with device.torch_device:
        benchmark()


def loading(levels: str) -> None:
    """Each model and its inputs are made on the meta device, as a worker would make them on a card."""
    problems = [one for level in (1, 2, 3) for one in find_problems(Path(levels, f"level{level}"), None)]
    failed = 0
    for found in problems:
        try:
            load(found.problem.code)
        except Exception as error:
            failed += 1
            print(f"{found.name}: {error!r:.200}")
    print(f"{len(problems) - failed} of {len(problems)} problems load")


loading(sys.argv[1])
