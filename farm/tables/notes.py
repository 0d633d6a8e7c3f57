"""What stands under the tables: counts, failures, warnings and the reasons for cases that were not timed."""

import shlex
from collections import Counter
from dataclasses import dataclass, field

from farm.records import RETRIED
from farm.results.rows import Row
from farm.tables.words import cause, some_of

_MOST_NAMES = 1000


@dataclass
class Note:
    kind: str  # `warning`, or a status
    sentence: str
    count: int = 0
    providers: dict[tuple[str, str], None] = field(default_factory=dict)  # with their benchmarks

    @property
    def who(self) -> str:
        return some_of(f"{benchmark} {provider}" for benchmark, provider in self.providers)


class Notes:
    """Takes rows one at a time, and keeps at most `most` failures, `most` warnings and `most` other reasons."""

    def __init__(self, most: float) -> None:
        self.counts: Counter[str] = Counter()
        self.failures: list[tuple[Row, str | None]] = []  # with their files
        self.unlisted_notes = 0
        self._most = most
        self._warnings: dict[tuple[str, str], Note] = {}
        self._reasons: dict[tuple[str, str], Note] = {}

    @property
    def notes(self) -> list[Note]:
        return [*self._warnings.values(), *self._reasons.values()]

    @property
    def unlisted_failures(self) -> int:
        return sum(self.counts[status] for status in RETRIED) - len(self.failures)

    def add(self, row: Row, file: str | None) -> None:
        status = row["status"]
        self.counts[status] += 1
        for warning in row["warnings"] or ():
            self._count(self._warnings, "warning", warning or "", row)
        if status in RETRIED:
            if len(self.failures) < self._most:
                self.failures.append((row, file))
        elif row["detail"]:
            self._count(self._reasons, status, cause(row["detail"]), row)

    def _count(self, notes: dict[tuple[str, str], Note], kind: str, sentence: str, row: Row) -> None:
        note = notes.get((kind, sentence))
        if note is None:
            if len(notes) >= self._most:
                self.unlisted_notes += 1
                return
            note = notes[kind, sentence] = Note(kind, sentence)
        note.count += 1
        if len(note.providers) < _MOST_NAMES:
            note.providers[row["benchmark"], row["provider"]] = None


def repro_command(row: Row, file: str | None) -> str:
    """Empty where there is no file to take the case from."""
    if not file or not row["case_id"]:
        return ""
    return shlex.join(["farm", "repro", f"./{file}" if file.startswith("-") else file, row["case_id"]])
