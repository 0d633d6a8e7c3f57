"""What a script printed, for a terminal, and the CSV file that `perf_report` would have saved."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from farm.records import parsed
from farm.render.screen import Screen
from farm.results.columns import Row
from farm.text.escaping import plain

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def printed_lines(screen: Screen, script: str, variant: str | None, printed: str) -> Iterator[str]:
    """Without its colours, and with only the last state of a progress bar."""
    if printed.strip():
        yield screen.paint(plain(f"{script}{f' [{variant}]' if variant else ''} printed:"), "bold")
        for line in _ESCAPE.sub("", printed).rstrip().split("\n"):
            yield plain(line.rstrip("\r").rpartition("\r")[2].expandtabs()).rstrip()
        yield ""


def plot_csv(looks: dict[str, Any], rows: list[Row]) -> str:
    """A line for each point, and a column for each of the plot's lines."""
    points = {row["params"]: parsed(row["params"]) for row in rows}
    first = next(iter(points.values()))
    varying = [name for name in first if any(point.get(name) != first[name] for point in points.values())]
    names, providers = (
        list(dict.fromkeys([*looks["x_names"], *varying])),
        dict.fromkeys(row["provider"] for row in rows),
    )
    values = {(row["params"], row["provider"]): f"{row['value']:.6f}" for row in rows if row.get("value") is not None}
    unit = next((f" ({row['value_label']})" for row in rows if row.get("value_label")), "")
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*names, *(f"{looks['line_names'].get(one, one)}{unit}" for one in providers)])
    for key, point in points.items():
        writer.writerow([*map(point.get, names), *(values.get((key, one)) for one in providers)])
    return text.getvalue()
