"""Tuning the example's matmul from a cold cache, by `farm run` and by `triton.autotune`, each as a whole command.

python benchmarks/autotuning.py grid FOLDER      # 126 configs on 4 shapes, and a planted one
python benchmarks/autotuning.py search FOLDER    # 1,560 configs on one shape
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import tomlkit

from ratios import measured

HERE = Path(__file__).parent
FARM = [sys.executable, "-m", "farm"]
CONTENDERS = 10  # the recording's fastest, among which triton.autotune finds its winner over the whole space
SEARCHED = 0.1, 0.03  # of the space

Config = dict[str, Any]


def seconds_from_cold(*command: object) -> float:
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), stdout=sys.stderr, env=os.environ | {"TRITON_CACHE_DIR": cache})
        return time.perf_counter() - started


def by_farm(matrix: Path) -> tuple[float, list[dict[str, Any]], list[dict[str, Any]]]:
    """The seconds, the candidates' rows, and each shape's winner."""
    file = matrix.with_suffix(".parquet")
    seconds = seconds_from_cold(*FARM, "run", matrix, "-o", file, "--gpus", "0")
    rows = [row for row in pq.read_table(file).to_pylist() if row["provider"] == "triton"]
    return seconds, rows, json.loads(subprocess.check_output([*FARM, "best", file, "--format", "json"]))


def by_autotune(folder: Path, **space: Any) -> tuple[float, list[dict[str, Any]]]:
    (asked := folder / "space.json").write_text(json.dumps(space))
    (answer := folder / "chosen.json").unlink(missing_ok=True)
    seconds = seconds_from_cold(sys.executable, folder / "by_autotune.py", asked, answer)
    return seconds, json.loads(answer.read_text())


def print_duels(folder: Path, pairs: list[tuple[Config, Config, Config]]) -> None:
    """Each is a shape, farm's winner and triton.autotune's."""

    def table(params: Config) -> dict[str, Any]:
        configs = [config for shape, *both in pairs if shape == params for config in both]
        keys = sorted(configs[0])
        values = dict.fromkeys(tuple(config[key] for key in keys) for config in configs)
        return {"benchmark": "matmul.py:matmul", "axes": params, "tune": {"triton": {",".join(keys): list(values)}}}

    shapes = {str(params): params for params, *_ in pairs}.values()
    (folder / "duels.toml").write_text(tomlkit.dumps({"bench": list(map(table, shapes))}))
    (folder / "duels.parquet").unlink(missing_ok=True)
    rows = measured(str(folder / "duels.toml"), folder / "duels.parquet", "--gpus", "0")
    for params, ours, theirs in pairs:
        at_shape = [row for row in rows if json.loads(row["params"]) == params]
        us = [next(row["median_us"] for row in at_shape if json.loads(row["config"]) == own) for own in (ours, theirs)]
        print(f"{params}: timed in turn, farm's winner takes {us[0] / us[1]:.3f} of the time of autotune's")
        print(f"  farm {us[0]:.1f} µs {ours}\n  autotune {us[1]:.1f} µs {theirs}")


def honest(config: Config) -> Config:
    return {key: value for key, value in config.items() if key != "shirks"}


def grid(folder: Path) -> None:
    farm_s, rows, winners = by_farm(folder / "planted.toml")
    planted = [row for row in rows if json.loads(row["config"])["shirks"]]
    configs = [honest(json.loads(one)) for one in dict.fromkeys(row["config"] for row in rows if row not in planted)]
    shapes, wrong = [one["params"] for one in winners], honest(json.loads(planted[0]["config"]))
    autotune_s, chosen = by_autotune(folder, configs=configs, shapes=shapes, planted=wrong)
    print(f"{len(configs)} configs on {len(shapes)} shapes")
    print(f"farm {farm_s:.1f} s, triton.autotune {autotune_s:.1f} s: {autotune_s / farm_s:.1f}×")
    for one, row in zip(chosen, planted, strict=True):
        print(
            f"The planted config takes {one['planted_share']:.2f} of the best by do_bench; its row is {row['status']}"
        )
    ours, theirs = ([honest(one["config"]) for one in side] for side in (winners, chosen))
    print_duels(folder, list(zip(shapes, ours, theirs, strict=True)))


def search(folder: Path) -> None:
    """triton.autotune tries a random tenth of the space, and its time for those is scaled up to the whole."""
    (table,) = tomllib.loads((HERE / "searching" / "spaces" / "matmul.toml").read_text())["bench"]
    shape = dict(zip("mnk", table["axes"]["m,n,k"][-1], strict=True))
    rows = pq.read_table(HERE / "searching" / "recordings" / "matmul.parquet").to_pylist()
    rows = [row for row in rows if row["provider"] == "triton" and json.loads(row["params"]) == shape]
    configs = [json.loads(row["config"]) for row in sorted(rows, key=lambda row: row["median_us"] or float("inf"))]
    tries = len(configs) // 10

    searches = []
    for share in SEARCHED:
        table |= {"benchmark": "matmul.py:matmul", "axes": shape, "search": {"cases": round(share * len(configs))}}
        (matrix := folder / f"search-{100 * share:.0f}.toml").write_text(tomlkit.dumps({"bench": [table]}))
        farm_s, tried, (winner,) = by_farm(matrix)
        searches.append((farm_s, winner["config"]))
        print(f"farm: {len(tried)} of {len(configs):,} configs in {farm_s:.1f} s", flush=True)

    sample_s, (sampled,) = by_autotune(folder, configs=random.Random(0).sample(configs, tries), shapes=[shape])
    whole_s = sample_s + sampled["tuning_s"] * (len(configs) / tries - 1)
    ratios = " and ".join(f"{whole_s / farm_s:.1f}×" for farm_s, _ in searches)
    print(f"triton.autotune: {tries} in {sample_s:.1f} s, so all in {whole_s:.0f} s: {ratios}", flush=True)
    _, (chosen,) = by_autotune(folder, configs=configs[:CONTENDERS], shapes=[shape])
    print_duels(folder, [(shape, config, chosen["config"]) for _, config in searches])


if __name__ == "__main__":
    compare, folder = {"grid": grid, "search": search}[sys.argv[1]], Path(sys.argv[2])
    shutil.copytree(HERE / "sweeps" / "tuned", folder, dirs_exist_ok=True)
    shutil.copy(HERE.parent / "examples" / "tuning" / "matmul.py", folder)
    print(f"With {len(os.sched_getaffinity(0))} cores")
    compare(folder)
