"""The rows that the closing table shows: of a tuned provider, only its finalists."""

from collections.abc import Iterator
from typing import Any

from farm.analysis.tuning import is_candidate, merit
from farm.results.columns import Row

_MOST_FINALISTS = 8


class Shortlist:
    """Takes rows in any order, in bounded memory. Where there was no final, the best candidate stands in."""

    def __init__(self, most_points: int) -> None:
        self.candidates = 0
        self.left_out = 0  # the rows of the points for which there was no room
        self._seen = 0
        self._most_points = most_points
        self._points: dict[tuple[Any, ...], dict[tuple[Any, ...], list[Row]]] = {}

    @property
    def passed_over(self) -> int:
        """The losing candidates of the points that are kept."""
        return self._seen - self.left_out - sum(1 for _ in self.rows())

    def add(self, row: Row) -> None:
        is_tuned = is_candidate(row)
        self._seen += 1
        self.candidates += is_tuned
        point = row["benchmark"], row["mode"], row["gpu_model"], row["params"]
        if point not in self._points and len(self._points) >= self._most_points:
            self.left_out += 1
            return
        kept = self._points.setdefault(point, {}).setdefault((row["provider"], row.get("variant"), is_tuned), [])
        kept.append(row)
        if is_tuned:
            best, *others = sorted(kept, key=merit, reverse=True)
            kept[:] = [best, *(other for other in others if other.get("finalist"))][:_MOST_FINALISTS]

    def rows(self) -> Iterator[Row]:
        return (row for rivals in self._points.values() for rows in rivals.values() for row in rows)
