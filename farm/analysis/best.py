"""Each shape's winning config, for each tuned provider and mode."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from farm.analysis.tuning import is_candidate, is_timed, merit
from farm.analysis.wrong import WrongAnswers
from farm.errors import BadInput
from farm.results.columns import Row, grouped_timer
from farm.results.reading import ResultFile, rows_of

_CONTEST = ("run_id", "benchmark", "provider", "mode", "variant", "gpu_model", "params")
_OUTCOME = ("case_id", "config", "status", "checked", "reference", "finalist", "median_us", "default_us")
_SETTING = ("gpu_name", "timer", "cache")


@dataclass(frozen=True)
class Contest:
    """One provider's candidates at one shape."""

    file: str
    row: Row  # the winner, if there is one
    counts: Counter[str]  # of the candidates, by status
    has_winner: bool
    sound: list[Row]  # the candidates that could have won

    @property
    def gain(self) -> float | None:
        """How many times as fast as the provider's defaults the winner is."""
        default, median = self.row["default_us"], self.row["median_us"]
        return default / median if self.has_winner and default and median else None


def contests_of(files: Sequence[ResultFile]) -> list[Contest]:
    """In plan order. Raises BadInput if nothing is tuned."""
    contests, wrong = [], WrongAnswers(files)
    for file in files:
        entries: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
        for row in filter(is_candidate, rows_of(file.table, (*_CONTEST, *_OUTCOME, *_SETTING))):
            entries[tuple(row[name] for name in _CONTEST)].append(row)
        every = [row for entry in entries.values() for row in entry]
        with_reference = {row["benchmark"] for row in every if row["checked"] or row["reference"]}
        for rows in (part for entry in entries.values() for part in _timed_alike(entry)):
            statuses = [_status(row, wrong.bars(row, str(file.path)), with_reference) for row in rows]
            sound = [row for row, status in zip(rows, statuses, strict=True) if status == "ok" and is_timed(row)]
            winner = max(sound or rows, key=merit)
            contests.append(Contest(str(file.path), winner, Counter(statuses), bool(sound), sound))
    if not contests:
        raise BadInput(
            "nothing is tuned in these rows. A [bench.tune.PROVIDER] table in the matrix gives the configs to try; "
            "`farm show` compares providers."
        )
    return contests


def _status(row: Row, is_barred: bool, with_reference: set[str]) -> str:
    if row["status"] != "ok":
        return row["status"]
    if is_barred:
        return "wrong elsewhere"
    return "not checked" if row["benchmark"] in with_reference and not row["checked"] else "ok"


def _timed_alike(rows: list[Row]) -> Iterator[list[Row]]:
    """A matrix may tune one shape under several timers or cache modes. Rows with no time go with the first."""
    parts: dict[tuple[str | None, str | None], list[Row]] = defaultdict(list)
    for row in filter(is_timed, rows):
        parts[grouped_timer(row["timer"]), row["cache"]].append(row)
    first, *others = parts.values() or [[]]
    yield first + [row for row in rows if not is_timed(row)]
    yield from others
