"""What those who write rows and those who read them share. Readers do without the ledger, which is slow to import."""

from collections.abc import Mapping
from typing import Any

from farm.records import UNTUNED, RunRecord

Row = dict[str, Any]  # by column; a missing one is null

_MUCH_MORE, _EVENTS_US = 1.25, 5  # the two events of Triton's do_bench add a few microseconds to any call


def config_of(row: Row) -> str:
    return row.get("config") or UNTUNED


def grouped_timer(timer: str | None) -> str | None:
    """`events` is the gpu timer's fallback, which single rivals may need, so they still meet the others."""
    return "gpu" if timer == "events" else timer


def is_bound_by_launches(row: Mapping[str, Any]) -> bool:
    """Whether a script, run by itself, would report a much longer time than the row's."""
    launched, median = row.get("with_launches_us"), row.get("median_us")
    return launched is not None and median is not None and launched > _MUCH_MORE * median + _EVENTS_US


def param_columns(run: RunRecord) -> dict[str, str]:
    """Each parameter's column. DuckDB ignores case, so names that differ only in case get a suffix."""
    columns: dict[str, str] = {}
    taken: set[str] = set()
    reserved = {f"param_{name}".casefold() for name in run.param_types}
    for name in sorted(run.param_types, key=lambda name: (name != name.lower(), name)):
        column, number = f"param_{name}", 1
        while column.casefold() in taken or (number > 1 and column.casefold() in reserved):
            number += 1
            column = f"param_{name}_{number}"
        taken.add(column.casefold())
        columns[name] = column
    return {name: columns[name] for name in run.param_types}
