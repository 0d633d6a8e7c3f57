"""Whether all of KernelBench's problems load, and how a contest spreads over workers. It needs no GPU.

python benchmarks/judging.py loading LEVELS_FOLDER
python benchmarks/judging.py scaling
"""

import sys
import time
from pathlib import Path

import torch

import farm
from farm.adapters.candidates import kernelbench
from farm.adapters.modules import module_from_text
from farm.matrix.contests.problems import find_problems
from farm.measuring.devices import Device

PROBLEM = Path(__file__).parent.parent / "tests" / "benchmarks" / "contest" / "problem.py"
CANDIDATES, SLEEP_S = 200, 0.1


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


def scaling() -> None:
    text = "import time\n" + PROBLEM.read_text().replace("class Model(", "class ModelNew(")
    sleeping = text.replace("return self.linear", f"time.sleep({SLEEP_S})\n        return self.linear")
    candidates, took = {f"c{number}": f"{sleeping}# {number}" for number in range(CANDIDATES)}, []
    with farm.Client() as client:
        for more in (1, 3):
            client.start_workers(cpus=more)
            started = time.perf_counter()
            assert client.judge(PROBLEM, candidates).wait().status()["counts"] == {"ok": CANDIDATES + 1}
            took.append(time.perf_counter() - started)
    print(
        f"{CANDIDATES} candidates take {took[0]:.0f} s on 1 worker and {took[1]:.0f} s on 4: {took[0] / took[1]:.2f}×"
    )


{"loading": loading, "scaling": scaling}[sys.argv[1]](*sys.argv[2:])
