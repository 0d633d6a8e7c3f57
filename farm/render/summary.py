"""The closing table: parameters down and providers across, then failures and warnings."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from farm.analysis.metrics import TIME_AND_SPEEDUP, value_or
from farm.analysis.notes import Notes
from farm.analysis.pivot import Pivot
from farm.analysis.script_plots import script_plots
from farm.analysis.shortlist import Shortlist
from farm.analysis.totals import Totals
from farm.analysis.wrong import WrongAnswers
from farm.records import FAILED, RunRecord
from farm.render import totals
from farm.render.screen import Screen
from farm.render.terminal import note_lines, section_lines
from farm.results.columns import Row
from farm.text.escaping import plain
from farm.text.words import as_argument, counted

_MAX_LINES = 120
_MAX_NOTES = 10


class Summary:
    """Keeps what the table needs of a stream of rows, in bounded memory unless they are wrong or have weights."""

    def __init__(self, run: RunRecord, file: Path | None) -> None:
        self._run = run
        self._order = list(run.param_types)
        self._file = None if file is None else str(file)
        self._wrong = WrongAnswers()
        self._shortlist = Shortlist(_MAX_LINES, self._wrong)
        self._notes = Notes(_MAX_NOTES)
        self._totals = Totals(self._wrong)
        self._rows = self._reused = 0
        self._installed: dict[str | None, set[tuple[str, ...]]] = {}  # by variant
        self._versions: set[tuple[str | None, str | None]] = set()

    @property
    def has_failures(self) -> bool:
        return any(self._notes.counts[status] for status in FAILED)

    @property
    def is_cancelled(self) -> bool:
        return bool(self._notes.counts["cancelled"])

    def add(self, row: Row) -> None:
        self._wrong.add(row)
        self._shortlist.add(row)
        self._rows, self._reused = self._rows + 1, self._reused + bool(row.get("reused_from"))
        self._notes.add(row, self._file)
        self._totals.add(row)
        self._versions.add((row.get("torch_version"), row.get("triton_version")))
        if installed := row.get("installed"):
            self._installed.setdefault(row["variant"], set()).add(tuple(installed))

    def lines(self, screen: Screen) -> Iterator[str]:
        pivot, chosen = Pivot(self._wrong, _MAX_LINES), self._shortlist.chosen()
        for row in chosen.rows:
            pivot.add(row)
        left_out = chosen.left_out + pivot.left_out
        plots = script_plots(self._run.plots, f"run {self._run.id}")
        sections = pivot.sections(self._order, {None: plots})
        yield from section_lines(screen, sections, value_or(TIME_AND_SPEEDUP), with_means=not left_out)
        if left_out:
            yield f"{left_out:,} more rows are not shown{'; `farm show` prints them all' if self._file else ''}."
        if self._shortlist.candidates:
            yield from self._tuning_lines(chosen.passed_over)
        if self._run.has_offers:
            yield f"Reused {self._reused:,} of {counted(self._rows, 'row')}."
        for index, library in enumerate(("torch", "Triton")):
            if len(versions := sorted({one for pair in self._versions if (one := pair[index])})) > 1:
                yield from screen.wrap(
                    f"These rows come from different {library} versions: {', '.join(versions)}.", "doubt"
                )
        if any(len(found) > 1 for found in self._installed.values()):
            yield from screen.wrap("The hosts installed different packages; see the column installed.", "doubt")
        yield from note_lines(screen, self._notes, self._order)
        yield from totals.terminal_lines(screen, self._totals.found(), self._order)

    def _tuning_lines(self, passed_over: int) -> Iterator[str]:
        if passed_over:
            yield f"Not shown: {counted(passed_over, 'other tuning candidate')}."
        file = self._file or "FILE"
        command = shlex.join(["farm", "best", as_argument(file)])
        before = "" if self._file else f"After `farm collect FILE --run {self._run.id}`, "
        yield plain(f"{before}`{command}` gives each shape's winner and its gain.")
