"""5,000 cases through 10 worker kills, 3 Redis kills, 3 network cuts and 3 freezes.

python benchmarks/survival.py [--seed N] [--namespaces]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from farm.server.program import find_or_install
from scratch_site import Namespaces, Relays, run_chaos

CASES, HOSTS = 5000, 4
FAULTS = {"kill worker": 10, "kill redis": 3, "cut": 3, "freeze": 3}

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument(
    "--namespaces", action="store_true", help="each host in its own, without the submitter's files (root)"
)
options = parser.parse_args()
network = (Namespaces if options.namespaces else Relays)(HOSTS)
with tempfile.TemporaryDirectory(prefix="farm-") as folder:
    outcome = run_chaos(Path(folder), find_or_install(print), network, HOSTS, CASES, 0.002, FAULTS, options.seed)
for name, value in vars(outcome).items():
    print(f"{name.replace('_', ' ')}: {dict(value) if isinstance(value, dict) else value}")
sys.exit(bool(outcome.statuses != {"ok": CASES} or outcome.lost or outcome.recorded_twice))
