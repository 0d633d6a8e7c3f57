"""On problems drawn from KernelBench's three levels, a copy of the model must pass and zeros must not.

python benchmarks/checking/kernelbench.py LEVELS_FOLDER PROBLEMS_PER_LEVEL OUT.parquet
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

levels, count, file = Path(sys.argv[1]).resolve(), int(sys.argv[2]), Path(sys.argv[3])
names = [
    f"level{level}/{path.stem}"
    for level in (1, 2, 3)
    for path in random.Random(0).sample(sorted(levels.glob(f"level{level}/*.py")), count)
]
with tempfile.NamedTemporaryFile("w", suffix=".toml") as matrix:
    matrix.write(f"""
        measure.max_samples = 3
        [[bench]]
        benchmark = "{Path(__file__).resolve().with_name("problems.py")}:problem"
        axes = {{ name = {json.dumps(names)}, dtype = ["float32", "bfloat16"] }}
    """)
    matrix.flush()
    command = [sys.executable, "-m", "farm", "run", matrix.name, "-o", str(file)]
    subprocess.run(command, env=os.environ | {"KERNELBENCH": str(levels)}, stdout=subprocess.DEVNULL, check=False)

verdicts = Counter[tuple[str, str, str]]()
for row in pq.read_table(file).to_pylist():
    verdict = "unchecked" if row["status"] == "ok" and not row["checked"] else row["status"]
    verdicts[row["provider"], row["param_dtype"], verdict] += 1
    if verdict != ("wrong" if row["provider"] == "zeros" else "ok"):
        print(row["param_name"], row["param_dtype"], row["provider"], verdict, (row["detail"] or "").partition("\n")[0])
for key, total in sorted(verdicts.items()):
    print(*key, total)
