"""Result files with made-up times, written by farm's own writer, and the commands that read them."""

import gc
import hashlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner

from farm.cli.main import main
from farm.records import RunRecord, canonical_json
from farm.results.parquet import write_parquet
from farm.statistics import quantile

H200 = {
    "gpu_name": "NVIDIA H200",
    "gpu_uuid": "GPU-11111111-2222-3333-4444-555555555555",
    "host": "node1",
    "worker": "node1-gpu0",
    "driver_version": "580.65",
    "cuda_version": "13.0",
    "python_version": "3.12.3",
    "torch_version": "2.11.0",
    "triton_version": "3.6.0",
    "farm_version": "0.1.0",
}
HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "a|b",
    "[bold]",
    "\x1b[2J\n",
    '"><img src=x onerror=alert(1)>',
    "{{7*7}}",
    "µ\x9b2J",
]
_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}


def case(provider, us=10.0, *, params=None, noise=0.004, samples=30, rng=None, **columns):
    """A row. `us` is its time, or a status."""
    row = {
        **H200,
        "run_id": "run1",
        "benchmark": "norm",
        "provider": provider,
        "mode": "fwd",
        "gpu_model": None,
        "config": "{}",
        "params": canonical_json({"k": 1} if params is None else params),
        **{f"param_{name}": value for name, value in ({"k": 1} if params is None else params).items()},
        "status": us if isinstance(us, str) else "ok",
        "detail": None,
        "checked": us == "wrong" or not isinstance(us, str),
        "baseline": None,
        "warnings": [],
        "started_at": 1_790_000_000_000_000,
    }
    if not isinstance(us, str):
        spread = rng.normal(size=samples) if rng else np.linspace(-1, 1, samples) * (samples > 1)
        times = (us * np.exp(noise * spread)).round(3).tolist()
        ordered = sorted(times)
        row |= {f"{name}_us": quantile(ordered, share) for name, share in (("median", 0.5), ("p20", 0.2), ("p80", 0.8))}
        row |= {"samples_us": times, "timer": "gpu", "cache": "cold", "kernels": [kernel(f"{provider}_kernel")]}
    row |= columns
    identity = [row.get(name) for name in ("benchmark", "params", "provider", "mode", "config", "variant", "gpu_model")]
    return {"case_id": hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]} | row


def candidate(us, config, provider="triton", finalist=False, **columns):
    """A row of a tuned provider."""
    return case(provider, us, config=canonical_json(config), finalist=finalist, **columns)


def scripted(provider, value, label="GB/s", us=None, band=(None, None), **columns):
    """A row of a perf_report script. It has a time only if `us` is given."""
    returned = {"value": value, "value_low": band[0], "value_high": band[1], "value_label": label}
    return case(provider, us or "ok", checked=False, **returned, **columns)


def with_plots(path, plots):
    table = pq.read_table(path)
    pq.write_table(table.replace_schema_metadata(table.schema.metadata | {b"farm.plots": json.dumps(plots)}), path)
    return path


def kernel(name, registers=32):
    return {"name": name, "time_us": 1.0, "launches": 1, "registers": registers, "shared_memory_bytes": 0}


def run_of(rows, name="made up"):
    types = {
        column.removeprefix("param_"): _TYPES[type(value)]
        for row in rows
        for column, value in row.items()
        if column.startswith("param_")
    }
    return RunRecord("run1", name, "user", 0.0, f'name = "{name}"', [], [], types, len(rows))


def write(path, rows, name="made up"):
    """Columns that the writer does not know are added, as a later release would add them."""
    write_parquet(path, run_of(rows, name), rows)
    if unknown := sorted({column for row in rows for column in row} - set(pq.read_schema(path).names)):
        table = pq.read_table(path)
        for column in unknown:
            table = table.append_column(column, pa.array([row.get(column) for row in rows]))
        pq.write_table(table, path)
    return path


def farm(*arguments, expect=0, env=None):
    """Runs a command in this process, which is far quicker than starting one."""
    threshold = gc.get_threshold()
    env = {"COLUMNS": "80", "FORCE_COLOR": None, "NO_COLOR": None} | (env or {})
    done = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
    gc.set_threshold(*threshold)
    assert done.exit_code == expect, done.output
    return done
