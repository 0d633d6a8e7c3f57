"""From a row of a result file back to the result and the environment that it was made of."""

from typing import Any

import msgspec

from farm.ledger.reuse import Copy
from farm.records import Environment, Result
from farm.results.columns import Row
from farm.results.rows import HOST_WARNING, LAUNCHES_WARNING, UNFROZEN_WARNING

_ADDED_TO_ROWS = (HOST_WARNING, LAUNCHES_WARNING, UNFROZEN_WARNING)


def copy_of(row: Row) -> Copy:
    """It names the run that measured it. Raises ValidationError if the row is not as farm wrote it."""
    median, started_at = row["median_us"], row["started_at"] and row["started_at"].timestamp()
    derived = {
        "reused_from": row["reused_from"] or row["run_id"],
        "is_reference": row["provider"] == row["baseline"],
        "started_at": started_at,
        "final_at": 1.0 if row["finalist"] else None,
        "bytes": _product(row["gbps"], median, 1e3),
        "flops": _product(row["tflops"], median, 1e6),
        "baseline_us": _product(row["speedup"], median, 1) if row["finalist"] is not None else None,
        "values": None if row["value_label"] is None else (row["value"], row["value_low"], row["value_high"]),
        "kernels": [list(kernel.values()) for kernel in row["kernels"] or ()],
        "warnings": [warning for warning in row["warnings"] or () if warning not in _ADDED_TO_ROWS],
        "fingerprint": row["fingerprint"].partition("-")[2],
    }
    fields: dict[str, Any] = {name: value for name, value in (row | derived).items() if value is not None}
    return Copy(msgspec.convert(fields, Result), msgspec.convert(fields, Environment))


def _product(rate: float | None, median: float | None, unit: float) -> float | None:
    """Without the rounding errors of the division and of this."""
    return float(f"{rate * median * unit:.14g}") if rate and median else None
