"""Tuning the example's matmul from a cold cache, by `farm run` and by `triton.autotune`, each as a whole command.

python benchmarks/autotuning.py FOLDER
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from ratios import measured

HERE = Path(__file__).parent
FARM = [sys.executable, "-m", "farm"]


def seconds_from_cold(*command: object) -> float:
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), stdout=sys.stderr, env=os.environ | {"TRITON_CACHE_DIR": cache})
        return time.perf_counter() - started


def inline(table: dict[str, Any]) -> str:
    return "{ " + ", ".join(f'"{key}" = {json.dumps(value)}' for key, value in table.items()) + " }"


def duel(params: dict[str, int], *configs: dict[str, Any]) -> str:
    """A table of a matrix that times these configs in turn."""
    keys = sorted(configs[0])
    tune = {",".join(keys): [[config[key] for key in keys] for config in configs]}
    return f'[[bench]]\nbenchmark = "matmul.py:matmul"\naxes = {inline(params)}\ntune.triton = {inline(tune)}\n'


def honest(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "shirks"}


folder = Path(sys.argv[1])
shutil.copytree(HERE / "sweeps" / "tuned", folder, dirs_exist_ok=True)
shutil.copy(HERE.parent / "examples" / "tuning" / "matmul.py", folder)

farm_s = seconds_from_cold(*FARM, "run", folder / "planted.toml", "-o", folder / "tuned.parquet", "--gpus", "0")
rows = [row for row in pq.read_table(folder / "tuned.parquet").to_pylist() if row["provider"] == "triton"]
winners = json.loads(subprocess.check_output([*FARM, "best", folder / "tuned.parquet", "--format", "json"]))
planted = [row for row in rows if json.loads(row["config"])["shirks"]]
configs = [honest(json.loads(config)) for config in dict.fromkeys(row["config"] for row in rows if row not in planted)]
space = {
    "configs": configs,
    "shapes": [one["params"] for one in winners],
    "planted": honest(json.loads(planted[0]["config"])),
}
(folder / "space.json").write_text(json.dumps(space))

autotune_s = seconds_from_cold(sys.executable, folder / "by_autotune.py", folder / "space.json", folder / "chosen.json")
chosen = json.loads((folder / "chosen.json").read_text())
pairs = [(one["params"], honest(one["config"]), other["config"]) for one, other in zip(winners, chosen, strict=True)]
(folder / "duels.toml").write_text("\n".join(duel(*pair) for pair in pairs))
(folder / "duels.parquet").unlink(missing_ok=True)
duels = measured(str(folder / "duels.toml"), folder / "duels.parquet", "--gpus", "0")

print(f"{len(configs)} configs on {len(winners)} shapes, with {len(os.sched_getaffinity(0))} cores")
print(f"farm {farm_s:.1f} s, triton.autotune {autotune_s:.1f} s: {autotune_s / farm_s:.1f}×")
for (params, ours, theirs), other, row in zip(pairs, chosen, planted, strict=True):
    us = [
        next(
            one["median_us"] for one in duels if [json.loads(one["params"]), json.loads(one["config"])] == [params, own]
        )
        for own in (ours, theirs)
    ]
    print(f"{params}: timed in turn, farm's winner takes {us[0] / us[1]:.3f} of the time of autotune's")
    print(f"  farm {us[0]:.1f} µs {ours}\n  autotune {us[1]:.1f} µs {theirs}")
    print(f"  the planted config takes {other['planted_share']:.2f} of it by do_bench, and its row is {row['status']}")
