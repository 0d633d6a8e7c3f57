"""The rows that the closing table shows: of a tuned provider, only its finalists."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from farm.analysis.tuning import is_candidate, is_timed, merit
from farm.analysis.wrong import WrongAnswers
from farm.results.columns import Row

_MOST_FINALISTS = 8
_MOST_RESERVES = 32  # a later row may show the best configs to be wrong
_BULKY = ("samples_us", "kernels")


class Chosen(NamedTuple):
    rows: list[Row]
    left_out: int  # the rows of the points for which there was no room
    passed_over: int  # the losing candidates of the points that are kept


@dataclass
class _Entries:
    """One provider's rows at one point."""

    rows: list[Row] = field(default_factory=list)
    count: int = 0
    best_dropped: Row | None = None


class Shortlist:
    """Takes rows in any order, in bounded memory. Where no finalist may win, the best other candidate stands in."""

    def __init__(self, most_points: int, wrong: WrongAnswers) -> None:
        self.candidates = 0
        self._seen = 0
        self._most_points, self._wrong = most_points, wrong
        self._points: dict[tuple[Any, ...], dict[tuple[Any, ...], _Entries]] = {}

    def add(self, row: Row) -> None:
        is_tuned = is_candidate(row)
        self._seen += 1
        self.candidates += is_tuned
        point = row["benchmark"], row["mode"], row["gpu_model"], row["params"]
        if point not in self._points and len(self._points) >= self._most_points:
            return
        rivals = self._points.setdefault(point, {})
        entries = rivals.setdefault((row["provider"], row.get("variant"), is_tuned), _Entries())
        entries.count += 1
        entries.rows.append(row | dict.fromkeys(_BULKY))
        if is_tuned and len(entries.rows) >= _MOST_RESERVES + _MOST_FINALISTS:  # sorting for every row would be slow
            entries.rows.sort(key=self._promise, reverse=True)
            dropped = filter(None, [entries.best_dropped, entries.rows[_MOST_RESERVES]])
            entries.best_dropped = max((one for one in dropped if self._may_win(one)), key=merit, default=None)
            del entries.rows[_MOST_RESERVES:]

    def chosen(self) -> Chosen:
        """A point is left out if its winner may be among the candidates that were dropped."""
        rows, covered = list[Row](), 0
        for rivals in self._points.values():
            if all(map(self._holds_winner, rivals.values())):
                rows += [row for entries in rivals.values() for row in self._shown(entries.rows)]
                covered += sum(entries.count for entries in rivals.values())
        return Chosen(rows, self._seen - covered, covered - len(rows))

    def _shown(self, rows: list[Row]) -> list[Row]:
        if not is_candidate(rows[0]):
            return rows
        best, *others = sorted(rows, key=self._promise, reverse=True)
        return [best, *(other for other in others if other.get("finalist"))][:_MOST_FINALISTS]

    def _holds_winner(self, entries: _Entries) -> bool:
        dropped = entries.best_dropped
        return dropped is None or any(self._may_win(row) and merit(row) >= merit(dropped) for row in entries.rows)

    def _may_win(self, row: Row) -> bool:
        return is_timed(row) and not self._wrong.bars(row)

    def _promise(self, row: Row) -> tuple[Any, ...]:
        return self._may_win(row), merit(row)
