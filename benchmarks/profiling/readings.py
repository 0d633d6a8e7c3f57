"""Whether `farm profile` names the cause of three slow kernels, and what counters add to a run of 50 cases.

python benchmarks/profiling/readings.py
"""

import time
from pathlib import Path

import farm
from farm.render.profile import with_readings

CAUSES = ("uncoalesced", "spilling", "too few programs")
BENCH = {"benchmark": f"{Path(__file__).with_name('planted.py')}:softmax", "axes": {"rows": range(1024, 11264, 1024)}}

with farm.Client() as client:
    client.start_workers(gpus=0)
    seconds = []
    for counters in (False, False, True):  # the first compiles
        started = time.perf_counter()
        rows = list(client.submit({"measure": {"counters": counters}, "bench": [BENCH]}).rows())
        seconds.append(time.perf_counter() - started)

print(f"{len(rows)} cases take {seconds[1]:.1f} s, and {seconds[2]:.1f} s with counters")
for provider in dict.fromkeys(row["provider"] for row in rows):
    own = [row for row in rows if row["provider"] == provider]
    readings = [with_readings(row)[0]["reading"] or "; ".join(row["warnings"]) for row in own]
    named = {cause: sum(cause in reading for reading in readings) for cause in CAUSES}
    print(f"{provider}, of {len(own)} shapes: {named}\n  {readings[-1]}")
