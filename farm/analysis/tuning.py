"""Which of a tuned provider's candidates count."""

import math

from farm.records import UNTUNED
from farm.results.columns import Row, config_of


def is_candidate(row: Row) -> bool:
    return config_of(row) != UNTUNED


def is_timed(row: Row) -> bool:
    return row["status"] == "ok" and row.get("median_us") is not None


def tier(row: Row) -> tuple[bool, bool]:
    """Only the highest tier at a point may win. The least of many noisy times is biased, so the final decides."""
    return bool(row["checked"]), bool(row.get("finalist"))


def merit(row: Row) -> tuple[bool, tuple[bool, bool], float]:
    """The winner has the most."""
    return is_timed(row), tier(row), -row["median_us"] if is_timed(row) else -math.inf
