"""What stands under the tables: counts, failures, warnings and the reasons for cases that were not timed."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from farm.analysis.sections import Run, origins_of
from farm.records import RETRIED
from farm.results.columns import Row
from farm.text.words import as_argument, cause, counted, spell_inputs, spell_rival

_MOST_WARNINGS = 1000  # their texts hold no figures, so few are distinct
_LISTED_CASES = 3
_LISTED_RIVALS = 12

_Who = tuple[str, str, str | None, str, Run]  # benchmark, provider, variant, mode and run


@dataclass
class Note:
    kind: str  # `warning`, or a status
    sentence: str
    counts: Counter[_Who] = field(default_factory=Counter)
    rows: dict[_Who, list[Row]] = field(default_factory=dict)  # the first of them

    @property
    def count(self) -> int:
        return self.counts.total()


class Notes:
    """Takes rows one at a time. `most` bounds the failures, the other reasons and a note's rows of each rival."""

    def __init__(self, most: float) -> None:
        self.counts: Counter[str] = Counter()
        self.failures: list[tuple[Row, str | None]] = []  # with their files
        self.unlisted_notes = 0
        self._most = most
        self._cases: Counter[_Who] = Counter()
        self._warnings: dict[tuple[str, str], Note] = {}
        self._reasons: dict[tuple[str, str], Note] = {}

    @property
    def notes(self) -> list[Note]:
        return [*self._warnings.values(), *self._reasons.values()]

    @property
    def unlisted_failures(self) -> int:
        return sum(self.counts[status] for status in RETRIED) - len(self.failures)

    @cached_property
    def origins(self) -> dict[Run, str]:
        """Ask once every row has been added."""
        return origins_of(who[-1] for who in self._cases)

    def add(self, row: Row, file: str | None) -> None:
        status = row["status"]
        who = row["benchmark"], row["provider"], row.get("variant"), row["mode"], (file, row["run_id"])
        self.counts[status] += 1
        self._cases[who] += 1
        for warning in dict.fromkeys(row["warnings"] or ()):
            self._count(self._warnings, max(self._most, _MOST_WARNINGS), ("warning", warning or ""), who, row)
        if status in RETRIED:
            if len(self.failures) < self._most:
                self.failures.append((row, file))
        elif row["detail"]:
            self._count(self._reasons, self._most, (status, cause(row["detail"])), who, row)

    def concerned(self, note: Note, order: Sequence[str]) -> Iterator[str]:
        """The note's cases, with a line for each provider, mode and run."""
        listed = list(note.counts.items())[:_LISTED_RIVALS]
        for who, count in listed:
            benchmark, provider, variant, mode, run = who
            cases = "; ".join(spell_inputs(row, order) for row in note.rows[who][:_LISTED_CASES])
            if count == self._cases[who] > 1:
                cases = f"all {count:,} cases"
            elif count > _LISTED_CASES:
                cases += f" and {count - _LISTED_CASES:,} more"
            origin = f" in {self.origins[run]}" if self.origins[run] else ""
            yield ": ".join(filter(None, [f"{benchmark} {spell_rival(provider, variant)} {mode}{origin}", cases]))
        if others := note.count - sum(count for _, count in listed):
            yield f"and {counted(others, 'more case')}, which `farm report` lists"

    def _count(
        self, notes: dict[tuple[str, str], Note], most: float, key: tuple[str, str], who: _Who, row: Row
    ) -> None:
        note = notes.get(key)
        if note is None:
            if len(notes) >= most:
                self.unlisted_notes += 1
                return
            note = notes[key] = Note(*key)
        note.counts[who] += 1
        if note.counts[who] <= self._most:
            note.rows.setdefault(who, []).append(row)


def repro_command(row: Row, file: str | None) -> str:
    """Empty where there is no file to take the case from, and for a candidate, which runs only in a sandbox."""
    if not file or not row["case_id"] or row.get("stage"):
        return ""
    return shlex.join(["farm", "repro", as_argument(file), row["case_id"]])
