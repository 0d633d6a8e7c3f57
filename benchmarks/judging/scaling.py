"""How much sooner four CPU workers judge one problem's sleeping candidates than one does.

python benchmarks/judging/scaling.py
"""

import time
from pathlib import Path

import farm

PROBLEM = Path(__file__).parents[2] / "tests" / "benchmarks" / "contest" / "problem.py"
CANDIDATES, SLEEP_S = 200, 0.1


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


scaling()
