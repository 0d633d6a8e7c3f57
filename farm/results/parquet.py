"""The result file. Add columns and structs' fields freely; any other change needs a new FILE_FORMAT and a migration."""

import datetime
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from farm.errors import BadInput
from farm.host.files import replacing
from farm.host.secrets import matrix_without_secrets, text_without_secrets
from farm.records import RunRecord
from farm.results.columns import Row, param_columns
from farm.results.dependencies import packed

FILE_FORMAT = 1

_ROWS_CONVERTED_AT_ONCE = 2048  # as Python objects, rows are large
_CHUNKS_IN_ROW_GROUP = 16
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)
_TEXT, _REAL, _WHOLE = pa.string(), pa.float64(), pa.int64()
_PARAM_TYPES = {"bool": pa.bool_(), "int": _WHOLE, "float": _REAL, "str": _TEXT, "json": _TEXT}
_COUNTERS = pa.struct(
    {
        **dict.fromkeys(("memory_share", "dram_share", "compute_share", "occupancy", "theoretical_occupancy"), _REAL),
        "occupancy_limit": _TEXT,
        **dict.fromkeys(("programs", "multiprocessors"), _WHOLE),
        **dict.fromkeys(("l1_hit_rate", "l2_hit_rate"), _REAL),
        "dram_bytes": _WHOLE,
        "coalescing": _REAL,
        **dict.fromkeys(("spill_bytes", "bank_conflicts"), _WHOLE),
        "bank_conflict_share": _REAL,
        "stalls": pa.list_(pa.struct({"reason": _TEXT, "share": _REAL})),
    }
)
_KERNEL = pa.struct(
    {
        "name": _TEXT,
        "time_us": _REAL,
        **dict.fromkeys(("launches", "registers", "shared_memory_bytes"), _WHOLE),
        "counters": _COUNTERS,
    }
)
_IDENTITY = ("run_id", "case_id", "benchmark", "provider", "mode", "variant", "gpu_model", "config", "params")
_OUTCOME = {
    "weight": _REAL,
    "status": _TEXT,
    "detail": _TEXT,
    "stage": _TEXT,
    "checked": pa.bool_(),
    "reference": _TEXT,
    **dict.fromkeys(("rel_error", "tolerance", "median_us", "p20_us", "p80_us", "min_us"), _REAL),
    "samples_us": pa.list_(_REAL),
    "calls_us": pa.list_(pa.list_(_REAL)),
    "host_us": _REAL,
    "with_launches_us": _REAL,
    "waits_for_gpu": pa.bool_(),
    "loses_with_host": pa.bool_(),
    "timer": _TEXT,
    "cache": _TEXT,
    **dict.fromkeys(("gbps", "tflops", "speedup"), _REAL),
    "baseline": _TEXT,
    **dict.fromkeys(("bandwidth_share", "flops_share", "card_gbps", "card_tflops"), _REAL),
    "finalist": pa.bool_(),
    **dict.fromkeys(("default_us", "value", "value_low", "value_high"), _REAL),
    "value_label": _TEXT,
    "peak_memory_bytes": _WHOLE,
    "compile_s": _REAL,
    "kernels": pa.list_(_KERNEL),
    "own_kernel_share": _REAL,
    "warnings": pa.list_(_TEXT),
    "gpu_name": _TEXT,
    "gpu_uuid": _TEXT,
    "sm_clock_mhz": _WHOLE,
    "throttled": pa.bool_(),
    "host": _TEXT,
    "worker": _TEXT,
    "attempts": _WHOLE,
    "started_at": pa.timestamp("us", tz="UTC"),
    "seed": _WHOLE,
    "source": _TEXT,
    "source_hash": _TEXT,
    "git_commit": _TEXT,
    "unfrozen": pa.list_(_TEXT),
    "requirements": pa.list_(_TEXT),
    "installed": pa.list_(_TEXT),
    "build": _TEXT,
    "fingerprint": _TEXT,
    "reused_from": _TEXT,
    **{f"{name}_version": _TEXT for name in ("farm", "python", "torch", "triton", "cuda", "driver")},
}
COLUMN_TYPES = dict.fromkeys(_IDENTITY, _TEXT) | _OUTCOME  # apart from the parameters' own


def get_ready() -> None:
    """pyarrow imports pandas, where it is installed, at its first conversion. That can be done while a run goes on."""
    pa.array([])


def write_parquet(path: Path, run: RunRecord, rows: Iterable[Row]) -> None:
    """Streams the rows into a new file, which then takes the place of `path`."""
    schema = _schema(run)
    chunks = _chunks(schema, rows)
    try:
        with replacing(path) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
            while row_group := list(itertools.islice(chunks, _CHUNKS_IN_ROW_GROUP)):
                writer.write_table(pa.Table.from_batches(row_group))
    except OSError as error:
        raise BadInput(
            f"cannot write {path}: {error.strerror or error}. "
            f"The results are kept: `farm collect FILE --run {run.id}` writes them elsewhere."
        ) from None


def table_of(run: RunRecord, rows: Iterable[Row]) -> pa.Table:
    schema = _schema(run)
    return pa.Table.from_batches(_chunks(schema, rows), schema)


def completer(run: RunRecord) -> Callable[[Row], Row]:
    """Returns a function that makes a row what pyarrow would read back, at a fraction of the cost."""
    schema = _schema(run)
    empty = dict.fromkeys(schema.names)
    reals = [field.name for field in schema if field.type == _REAL and field.name.startswith("param_")]

    def complete(row: Row) -> Row:
        row = empty | row
        row["started_at"] = row["started_at"] and _EPOCH + datetime.timedelta(microseconds=row["started_at"])
        row["samples_us"] = row["samples_us"] and list(row["samples_us"])
        return row | {name: float(row[name]) for name in reals if row[name] is not None} if reals else row

    return complete


def _chunks(schema: pa.Schema, rows: Iterable[Row]) -> Iterator[pa.RecordBatch]:
    remaining = iter(rows)
    lists = iter(lambda: list(itertools.islice(remaining, _ROWS_CONVERTED_AT_ONCE)), [])
    return (pa.RecordBatch.from_struct_array(pa.array(some, pa.struct(schema))) for some in lists)


def _schema(run: RunRecord) -> pa.Schema:
    params = {column: _PARAM_TYPES[run.param_types[name]] for name, column in param_columns(run).items()}
    metadata = {
        "farm.format": str(FILE_FORMAT),
        **({"farm.dependencies": packed(run.dependencies)} if run.dependencies else {}),
        "farm.name": run.name,
        "farm.matrix": matrix_without_secrets(run.matrix),
        "farm.overrides": json.dumps(run.overrides),
        **({"farm.plots": json.dumps(run.plots)} if run.plots else {}),
        **({"farm.code_hashes": json.dumps(run.code_hashes)} if run.code_hashes else {}),
    }
    if given := next(filter(None, (suite.source.invocation for suite in run.suites)), None):
        arguments = [text_without_secrets(one, (), given.arguments) for one in given.arguments]
        metadata["farm.script"] = json.dumps({"arguments": arguments, "timed_by": given.timed_by})
    return pa.schema(dict.fromkeys(_IDENTITY, _TEXT) | params | _OUTCOME, metadata)
