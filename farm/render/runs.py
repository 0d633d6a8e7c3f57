"""Runs as `farm status` and `farm top` list them."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

from farm import routing
from farm.render.screen import Screen
from farm.render.table import Table
from farm.text.escaping import plain
from farm.text.words import some_of, spell_counts


def status_lines(reports: Sequence[Mapping[str, Any]], screen: Screen, dispensable: Sequence[str] = ()) -> list[str]:
    """A table, and then each reason why runs wait, once. Priorities have a column unless all are normal."""
    fields = ["name", "user", *["priority"] * any(one["priority"] != routing.NORMAL for one in reports), "state"]
    rows = [(one["id"], *(one[field] for field in fields), spell_counts(one["counts"]), _left(one)) for one in reports]
    held_up: dict[str, list[str]] = {}
    for report in reports:
        for reason in report["obstacles"]:
            held_up.setdefault(reason, []).append(report["id"])
    table = Table.of_rows(("run", *fields, "cases", "left"), rows).narrowed(screen.width, dispensable)
    return table.lines(screen) + [plain(f"{some_of(ids, 2)}: {reason}") for reason, ids in held_up.items()]


def _left(report: Mapping[str, Any]) -> object:
    return "" if report["seconds_left"] is None else datetime.timedelta(seconds=round(report["seconds_left"]))
