"""A record for each case, as CSV or JSON for other programs."""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from farm.analysis.metrics import Metric
from farm.analysis.sections import Section
from farm.records import parsed
from farm.text.escaping import spreadsheet
from farm.text.words import cause, in_order, spell_value

Record = dict[str, Any]  # `params` and `config` are dictionaries

_BEFORE = ("run_id", "case_id", "benchmark", "mode", "provider", "variant")
_AFTER = ("checked", "gpu_name", "timer", "cache")


def case_records(sections: Sequence[Section], metric: Metric) -> Iterator[Record]:
    measured = ("status", *metric.columns, *_AFTER)
    is_tuned = any(section.is_tuned for section in sections)
    for section in sections:
        shown = section.fitted(metric)
        for point in section.points:
            winners = section.best(point, shown)
            for config, line in point.lines.items():
                case = {"params": point.params, "config": parsed(config)}
                for row in line.values():
                    yield {
                        "file": section.file,
                        **{name: row[name] for name in _BEFORE},
                        **case,
                        **{name: row[name] for name in measured},
                        **({"finalist": row.get("finalist")} if is_tuned else {}),
                        "best": id(row) in winners,
                        "detail": cause(row["detail"]) or None,
                        "warnings": row["warnings"] or [],
                    }


def as_json(records: Sequence[Record]) -> str:
    """A list, with a record on each line. It is ASCII, so nothing in it can act on a terminal."""
    lines = b",\n".join(map(msgspec.json.encode, records)).decode()
    if not lines.isascii():
        lines = re.sub(r"[^\0-~]+", lambda found: json.dumps(found[0])[1:-1], lines)
    return f"[\n{lines}\n]"


def as_csv(records: Sequence[Record], order: Sequence[str]) -> str:
    """`params` becomes a column for each parameter."""
    columns: dict[str, list[str]] = {}
    for name in records[0] if records else ():
        values = [record[name] for record in records]
        if name == "params":
            for key in in_order((key for point in values for key in point), order):
                columns[f"param_{key}"] = _fields([point.get(key) for point in values])
        else:
            columns[name] = _fields(values)
    return "\n".join(map(",".join, [map(_field, columns), *zip(*columns.values(), strict=True)]))


def _fields(values: list[Any]) -> list[str]:
    """The csv module's writer would take twice as long, since most columns hold few distinct values."""
    kinds = set(map(type, values))
    if kinds <= {float, type(None)}:  # several times as quick as repr
        return msgspec.json.encode(values).decode()[1:-1].replace("null", "").split(",")
    if kinds & {dict, list}:
        values = [(spell_value(value) if value else "") if type(value) in (dict, list) else value for value in values]
    return list(map(_field, values))


@functools.lru_cache(4096, typed=True)
def _field(value: object) -> str:
    if type(value) is not str:
        return "" if value is None else str(value)
    text = spreadsheet(value)  # which leaves no line breaks
    return '"{}"'.format(text.replace('"', '""')) if "," in text or '"' in text else text
