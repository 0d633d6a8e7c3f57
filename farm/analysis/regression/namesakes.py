"""Calls of a script that only their order tells apart, so that adding or removing one may rename the others."""

import re
from collections.abc import Sequence

from farm.analysis.regression.verdicts import Verdict, is_run_whole
from farm.records import canonical_json, parsed
from farm.results.columns import Row

_NUMBER = re.compile(r" #\d+$")
_DOUBT = "inconclusive", ["the script has more or fewer calls of this name, so these may be two different calls"]


def doubtful_names(pairs: Sequence[tuple[Row | None, Row | None]]) -> dict[int, Verdict]:
    """By index: the matched calls that have a namesake on one side only."""
    rows = {at: row for at, (old, new) in enumerate(pairs) if (row := new or old) and is_run_whole(row["source"])}
    shifted = {name for at, row in rows.items() if not all(pairs[at]) for name in _names_before(row)}
    return {
        at: _DOUBT
        for at, row in rows.items()
        if shifted and all(pairs[at]) and (row["benchmark"], _NUMBER.sub("", row["provider"]), row["params"]) in shifted
    }


def _names_before(row: Row) -> list[tuple[str, str, str]]:
    """What it would be called without its number, or without its code."""
    provider, params = _NUMBER.sub("", row["provider"]), parsed(row["params"])
    spellings = [row["params"]] if provider != row["provider"] else []
    if "call" in params:
        spellings.append(canonical_json({name: value for name, value in params.items() if name != "call"}))
    return [(row["benchmark"], provider, one) for one in spellings]
