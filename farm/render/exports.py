"""A record for each case, as CSV or JSON for other programs."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from farm.analysis.metrics import Metric
from farm.analysis.sections import Section
from farm.analysis.totals import Total
from farm.records import parsed
from farm.text.escaping import spreadsheet
from farm.text.words import cause, in_order, spell_value

Record = dict[str, Any]  # `params` and `config` are dictionaries

_BEFORE = ("run_id", "case_id", "benchmark", "mode", "provider", "variant")
_AFTER = ("checked", "gpu_name", "timer", "cache")
_NO_SHARES = dict.fromkeys(("total_share", "saving", "ceiling_saving"))


def case_records(sections: Sequence[Section], metric: Metric, totals: Sequence[Total] = ()) -> Iterator[Record]:
    shares = _shares(totals)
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
                        **(shares.get((section.file, row["case_id"]), _NO_SHARES) if totals else {}),
                        **({"weight": row.get("weight")} if totals else {}),
                        "best": id(row) in winners,
                        "detail": cause(row["detail"]) or None,
                        "warnings": row["warnings"] or [],
                    }


def _shares(totals: Sequence[Total]) -> dict[tuple[str | None, str], Record]:
    """By file and case. Each is a share of the total."""
    shares = {}
    for total in totals:
        for part in total.points:
            for row in part.rows:
                times = part.time_us, part.savings_us.get(row["provider"]), part.ceiling_saving_us
                shares[total.file, row["case_id"]] = dict(zip(_NO_SHARES, map(total.share, times), strict=True))
    return shares


def as_json(records: Sequence[Record]) -> str:
    """A list, with a record on each line. It is ASCII, so nothing in it can act on a terminal."""
    lines = b",\n".join(map(msgspec.json.encode, records)).decode()
    if not lines.isascii():
        lines = re.sub(r"[^\0-~]+", lambda found: json.dumps(found[0])[1:-1], lines)
    return f"[\n{lines}\n]"


def as_csv(records: Sequence[Record], order: Sequence[str]) -> str:
    """`params` becomes a column for each parameter. The last line has no end, which printing adds."""
    columns: dict[str, list[Any]] = {}
    for name in records[0] if records else ():
        values = [record[name] for record in records]
        if name == "params":
            for key in in_order((key for point in values for key in point), order):
                columns[f"param_{key}"] = _fields([point.get(key) for point in values])
        else:
            columns[name] = _fields(values)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(spreadsheet, columns))
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue().removesuffix("\n")


def _fields(values: list[Any]) -> list[Any]:
    """One column, with users' text made safe for a spreadsheet. A figure that is not finite is left out, as in JSON."""
    kinds = set(map(type, values))
    if kinds <= {float, type(None)}:
        return [value if value is None or math.isfinite(value) else None for value in values]
    if kinds & {dict, list}:
        values = [(spell_value(value) if value else "") if type(value) in (dict, list) else value for value in values]
    escaped = {text: spreadsheet(text) for text in set(values) if type(text) is str}  # most columns hold few texts
    return [escaped.get(value, value) for value in values]
