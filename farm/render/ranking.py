"""A contest's rankings as text and as records."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from farm.analysis.ranking import Entry, Ranking, fast_p, rankings_of
from farm.records import FAILED, parsed
from farm.render.screen import GAP, Screen
from farm.render.table import Column, Table
from farm.results.columns import Row
from farm.text.escaping import plain
from farm.text.words import cause, counted, figure, some_of, spell_counts, times

_MOST_RANKED, _MOST_FAILURES = 10, 5  # for each problem


class ContestSummary:
    """In place of the closing table. A candidate that fails is a result, so only a baseline's failure counts as one."""

    def __init__(self) -> None:
        self._rows: list[Row] = []

    @property
    def has_failures(self) -> bool:
        return any(row["provider"] == row["baseline"] and row["status"] in FAILED for row in self._rows)

    @property
    def is_cancelled(self) -> bool:
        return any(row["status"] == "cancelled" for row in self._rows)

    def add(self, row: Row) -> None:
        self._rows.append(row)

    def lines(self, screen: Screen) -> Iterator[str]:
        return _text_lines(screen, rankings_of(self._rows))

    def record(self) -> dict[str, Any]:
        return _record_of(rankings_of(self._rows))


def _text_lines(screen: Screen, rankings: Sequence[Ranking]) -> Iterator[str]:
    for ranking in rankings:
        right, failed = ([one for one in ranking.entries if bool(one.failure) is kind] for kind in (False, True))
        baseline = ranking.baseline
        against = f", against {baseline.name}" if baseline else ""
        yield from screen.wrap(f"{ranking.problem}: {len(right):,} of {len(ranking.entries):,} right{against}", "bold")
        if right:
            yield from _table(right[:_MOST_RANKED]).lines(screen)
        for one in [*([baseline] if baseline and baseline.failure else []), *failed[:_MOST_FAILURES]]:
            yield from _failure_lines(screen, one)
        yield from _warning_lines(screen, [*filter(None, [baseline]), *right[:_MOST_RANKED]])
        if left_out := len(right[_MOST_RANKED:]) + len(failed[_MOST_FAILURES:]):
            yield screen.paint(
                f"{left_out:,} more are not shown; the result file and --format json have them all.", "dim"
            )
        yield ""
    statuses = Counter(_status(one) for ranking in rankings for one in ranking.entries)
    yield f"{counted(statuses.total(), 'candidate')}: {spell_counts(statuses)}"
    shares = ", ".join(f"fast_{threshold:g} {share:.0%}" for threshold, share in fast_p(rankings).items())
    yield f"Over {counted(len(rankings), 'problem')}: {shares}"


def _record_of(rankings: Sequence[Ranking]) -> dict[str, Any]:
    problems = [
        {
            "problem": ranking.problem,
            "baseline": ranking.baseline and _entry_record(ranking.baseline),
            "candidates": [
                {"rank": None if one.failure else rank, **_entry_record(one)}
                for rank, one in enumerate(ranking.entries, 1)
            ],
        }
        for ranking in rankings
    ]
    return {"fast_p": {f"{threshold:g}": share for threshold, share in fast_p(rankings).items()}, "problems": problems}


def _entry_record(entry: Entry) -> dict[str, Any]:
    failure = entry.failure or {}
    return {
        "name": entry.name,
        "case_ids": [row["case_id"] for row in entry.rows],
        "status": _status(entry),
        "speedup": entry.speedup,
        "median_us": entry.median_us,
        "baseline_us": entry.baseline_us,
        "own_kernel_share": entry.own_share,
        "finalist": entry.is_finalist,
        "stage": failure.get("stage"),
        "detail": failure.get("detail"),
        "params": parsed(failure["params"]) if failure else None,
        "warnings": entry.warnings,
    }


def _status(entry: Entry) -> str:
    if failure := entry.failure:
        return "unchecked" if failure["status"] in ("ok", "untimed") else failure["status"]
    return "ok" if entry.median_us else "untimed"


def _table(entries: Sequence[Entry]) -> Table:
    columns = [
        Column("", [str(rank) for rank in range(1, len(entries) + 1)]),
        Column("candidate", [one.name for one in entries], is_left_aligned=True),
        Column("speedup", [times(one.speedup) if one.speedup else "-" for one in entries]),
        Column("µs", [figure(one.median_us) if one.median_us else "untimed" for one in entries]),
        Column("baseline µs", [figure(one.baseline_us) if one.baseline_us else "-" for one in entries]),
        Column("own kernels", ["-" if one.own_share is None else f"{one.own_share:.0%}" for one in entries]),
        Column("", [_remark(one) for one in entries], ["dim"] * len(entries), is_left_aligned=True),
    ]
    return Table(columns)


def _remark(entry: Entry) -> str:
    warnings = entry.warnings
    return ", ".join(["finalist"] * entry.is_finalist + [counted(len(warnings), "warning")] * bool(warnings))


def _warning_lines(screen: Screen, entries: Sequence[Entry]) -> Iterator[str]:
    for warning in dict.fromkeys(warning for one in entries for warning in one.warnings):
        names = some_of(one.name for one in entries if warning in one.warnings)
        yield screen.paint(plain(f"warning for {names}: {warning}"), "doubt")


def _failure_lines(screen: Screen, entry: Entry) -> Iterator[str]:
    row = entry.failure or {}
    stage = f", in its {row['stage']}" if row.get("stage") else ""
    yield f"{screen.paint(_status(entry), 'bad')} {plain(entry.name + stage)}"
    if reason := cause(row["detail"] or next(iter(row["warnings"]), "")):
        yield GAP + plain(reason)
