"""How often the check refuses a right provider, and how often it passes a planted fault.

python benchmarks/checking/rates.py FIRST_SEED COUNT
"""

import sys
from collections import Counter
from pathlib import Path

from farm.measuring.devices import CpuDevice

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))

from planted_faults import FAULTS, RIGHT, mistakes

first, count = map(int, sys.argv[1:])
device, refusals, planted, passed = CpuDevice(), 0, Counter[str](), Counter[str]()
for seed in range(first, first + count):
    operator, refused, faults, missed = mistakes(seed, device)
    refusals += len(refused)
    planted.update(faults)
    passed.update(missed)
    if refused or missed:
        print(f"seed {seed}, {operator}: refused {refused}, passed {missed}")
print(f"refused {refusals} of {count * (1 + len(RIGHT))} right providers")
print(
    f"passed {passed.total()} of {planted.total()} faults:", *(f"{one} {passed[one]}/{planted[one]}" for one in FAULTS)
)
