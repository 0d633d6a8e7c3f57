"""The closing table: parameters down and providers across, then failures and warnings."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from farm.records import FAILED, Run
from farm.results.rows import Row
from farm.tables.metrics import TIME_AND_SPEEDUP
from farm.tables.notes import Notes
from farm.tables.screen import Screen
from farm.tables.sections import Pivot
from farm.tables.terminal import note_lines, section_lines

_MAX_LINES = 120
_MAX_NOTES = 10


class Summary:
    """Keeps what the table needs of a stream of rows, in bounded memory."""

    def __init__(self, run: Run, file: Path | None) -> None:
        self._order = list(run.param_types)
        self._file = None if file is None else str(file)
        self._pivot = Pivot(_MAX_LINES)
        self._notes = Notes(_MAX_NOTES)

    @property
    def has_failures(self) -> bool:
        return any(self._notes.counts[status] for status in FAILED)

    def watching(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            self.add(row)
            yield row

    def add(self, row: Row) -> None:
        self._pivot.add(row)
        self._notes.add(row, self._file)

    def lines(self, screen: Screen) -> Iterator[str]:
        left_out = self._pivot.left_out
        yield from section_lines(screen, self._pivot.sections(self._order), TIME_AND_SPEEDUP, with_means=not left_out)
        if left_out:
            yield f"{left_out:,} more rows are not shown{'; `farm show` prints them all' if self._file else ''}."
        yield from note_lines(screen, self._notes, self._order)
