"""How soon the farm reacts, how it scales, and what its queue costs. It needs no GPU.

python benchmarks/responsiveness.py [NAME ...]
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

from farm.execution.attempt import Attempt
from farm.launcher import Slot
from farm.ledger import runs
from farm.records import Case, Group, Measure, Source, Suite
from farm_workers.processes.pool import Pool
from farm_workers.service.measurer import Measurer
from farm_workers.service.state import WorkerState
from scratch_site import Site, naps, scratch_site, until, visits


def finish(site: Site, matrix: str) -> float:
    """Seconds from a run's entering the ledger to its last result."""
    site.write("m.toml", matrix)
    ledger = site.ledger()
    known = runs.run_ids(ledger)
    site.spawn("submit", "m.toml")
    run = runs.read_run(ledger, until(lambda: [one for one in runs.run_ids(ledger) if one not in known])[0])
    until(lambda: not runs.read_progress(ledger, run).pending, 600)
    assert runs.read_progress(ledger, run).counts == {"ok": run.cases}
    return time.time() - run.submitted_at


def help_time(site: Site) -> str:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("farm"), "--help"], capture_output=True, check=True)
        return time.perf_counter() - started

    return f"farm --help takes {statistics.median(once() for _ in range(20)):.3f} s"


def refusals(site: Site) -> str:
    site.write("large.py", "open('large.bin')")
    os.truncate(site.write("large.bin", ""), 2**30)
    matrices = {
        "cases": naps(10**12),
        "matrix": "#" * 2**24,
        "deep where": naps(1, extra=f'where = "{"not " * 500}case"'),
        "costly where": naps(10**6, extra=f'where = "case in {[0] * 500}"'),
        "huge power": naps(1, extra='where = "9 ** 9 ** 9 > case"'),
        "bundle": '[[bench]]\nbenchmark = "large.py:x"',
    }
    took = []
    for name, matrix in matrices.items():
        site.write("m.toml", matrix)
        started = time.perf_counter()
        site.farm("submit", "m.toml", expect=2)
        took.append(f"{name} {time.perf_counter() - started:.2f} s")
    return f"limits are refused after: {', '.join(took)}"


def takeover(site: Site) -> str:
    for _ in range(2):
        site.farm("workers", "start", "--cpus", "1")
    site.write("hold", "")
    site.submit(naps(1))
    worker = psutil.Process(until(lambda: visits(site))[0][1]).parent().parent()
    for process in (worker.parent(), worker):  # as when a host dies: nothing restarts it or hands its work back
        process.suspend()
    for process in (worker.parent(), worker):
        process.kill()
    killed = time.perf_counter()
    until(lambda: len(visits(site)) == 2)
    return f"a dead worker's batch runs on an idle one after {time.perf_counter() - killed:.1f} s"


def long_case(site: Site) -> str:
    site.farm("workers", "start", "--cpus", "2")
    finish(site, naps(1, seconds=60))
    return f"a case of 60 s, beside an idle worker, is started {len(visits(site))} time(s)"


def small_run(site: Site) -> str:
    site.farm("workers", "start", "--cpus", "1")
    site.submit(naps(100_000, seconds=0.05))
    waits = []
    for _ in range(5):
        run = runs.read_run(site.ledger(), site.submit(naps(3)))
        waits.append(site.collect(run.id)[0]["started_at"].timestamp() - run.submitted_at)
    return f"a small run behind 100,000 cases starts after {max(waits):.1f} s at worst, of 5"


def scaling(site: Site) -> str:
    took = []
    for more in (1, 7):
        site.farm("workers", "start", "--cpus", more)
        took.append(finish(site, naps(240, seconds=0.1)))
    return f"240 sleeping cases take {took[0]:.1f} s on 1 worker and {took[1]:.1f} s on 8: {took[0] / took[1]:.2f}×"


def queue_cost(site: Site) -> str:
    """The same empty cases through the farm, and through a worker's measuring loop with no Celery or Redis."""
    cases = 1500
    os.environ["TEST_FOLDER"] = str(site.folder)
    suite, pool = Suite("nap", "nap", Source("naps"), Measure()), Pool(None, lambda: None)
    os.environ["PYTHONPATH"] = str(site.folder)
    no_ledger = SimpleNamespace(call=lambda *_: None)
    measurer = Measurer(no_ledger, WorkerState(Slot("", "bare", None, -1)), pool)
    pool.check_health()
    site.farm("workers", "start", "--cpus", "1")
    bare, queued = [], []
    for _ in range(3):
        started = time.perf_counter()
        for case in range(cases):
            group = Group(0, f'{{"case":{case},"seconds":0.0}}', (Case("quick", "fwd"),))
            list(measurer.measure("bare", suite, group, [Attempt(0, group.cases[0])], ()))
        bare.append((time.perf_counter() - started) / cases * 1e3)
        queued.append(finish(site, naps(cases).replace("sleep", "quick")) / cases * 1e3)
    pool.end_all()
    without, through = statistics.median(bare), statistics.median(queued)
    return f"an empty case takes {without:.2f} ms bare and {through:.2f} ms queued: {through - without:+.2f} ms"


for measure in (help_time, refusals, takeover, long_case, small_run, scaling, queue_cost):
    if measure.__name__ in sys.argv[1:] or len(sys.argv) == 1:
        with scratch_site() as scratch:
            print(measure(scratch), flush=True)
