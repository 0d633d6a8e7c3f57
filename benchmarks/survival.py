"""5,000 cases, in runs of three users and every priority, with a script and a search among them, through
10 worker kills, 3 Redis kills, 3 network cuts and 3 freezes.

python benchmarks/survival.py [--seed N] [--namespaces]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from farm.server.program import find_or_install
from scratch_site import Job, Namespaces, Relays, run_chaos

HOSTS, CALLS = 4, 200
SCRIPT = f"""
    import time
    from triton.testing import do_bench

    for number in range({CALLS}):
        do_bench(lambda: time.sleep(0.002))
"""
SEARCH = """
    [[bench]]
    benchmark = "searchable.py:searchable"
    axes.n = [5, 25]
    search.cases = 99
    tune.tuned = { a = { start = 1, stop = 30 }, c = { start = 1, stop = 100000 } }
    measure.max_samples = 3
"""
JOBS = [
    Job.of_naps(1000, user="bob", priority="low"),
    Job.of_naps(2300, after=0.08),
    Job.of_naps(800, user="bob", after=0.1),
    Job("script.py", SCRIPT, CALLS, user="carol", after=0.15),
    Job("search.toml", SEARCH, 200, user="carol", priority="high", after=0.2),
    Job.of_naps(250, user="carol", priority="high", after=0.25),
    Job.of_naps(250, user="bob", priority="high", after=0.5),
]
FAULTS = {"kill worker": 10, "kill redis": 3, "cut": 3, "freeze": 3}

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument(
    "--namespaces", action="store_true", help="each host in its own, without the submitter's files (root)"
)
options = parser.parse_args()
network = (Namespaces if options.namespaces else Relays)(HOSTS)
with tempfile.TemporaryDirectory(prefix="farm-") as folder:
    outcome = run_chaos(Path(folder), find_or_install(print), network, HOSTS, JOBS, FAULTS, options.seed)
for name, value in vars(outcome).items():
    print(f"{name.replace('_', ' ')}: {dict(value) if isinstance(value, dict) else value}")
sys.exit(bool(outcome.statuses != {"ok": sum(job.cases for job in JOBS)} or outcome.lost or outcome.recorded_twice))
