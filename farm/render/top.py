"""The screen of `farm top`."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from farm.host.gpus import Reading
from farm.records import Result, Worker
from farm.render.runs import status_lines
from farm.render.screen import Screen
from farm.render.table import Table
from farm.text.escaping import plain
from farm.text.words import cause, counted, shortened, spell_age

_LONGEST_CASE = 100
_FEWEST_WORKERS_SHOWN = 4
# The live view cuts its lines at the screen's edge. These columns go first, to leave so much room for a case.
_DISPENSABLE_OF_WORKERS, _ROOM_FOR_CASE = ("device", "°C", "MHz", "util"), 30
_DISPENSABLE_OF_RUNS = ("state", "priority", "run", "name")
_DISPENSABLE_OF_FAILURES, _ROOM_FOR_FAILURE = ("run", "status", "failed"), 50


@dataclass(frozen=True)
class WorkerView:
    worker: Worker
    card: Reading | None
    user: str
    case: str


@dataclass(frozen=True)
class FailureView:
    at: float
    user: str
    run: str
    case: str
    result: Result


@dataclass(frozen=True)
class View:
    workers: Sequence[WorkerView]
    runs: Sequence[Mapping[str, Any]]  # those in hand, then those that are next
    has_more_runs: bool
    failures: Sequence[FailureView]


def top_lines(view: View, screen: Screen, height: int | None = None) -> list[str]:
    """Within `height`, workers give way first and then runs, so that failures stay in sight."""
    lines = _lines(view, screen, height)
    while height is not None and len(lines) > height and len(view.runs) > 1:
        view = replace(view, runs=view.runs[:-1], has_more_runs=True)
        lines = _lines(view, screen, height)
    return lines


def _lines(view: View, screen: Screen, height: int | None) -> list[str]:
    """The workers that are in trouble or busy take the room that the rest leaves."""
    is_cut = height is not None
    runs = (
        status_lines(view.runs, screen, _DISPENSABLE_OF_RUNS * is_cut) if view.runs else ["No run has pending cases."]
    )
    runs += ["More runs wait; `farm status` lists them all."] * view.has_more_runs
    rest = ["", *runs, *_failure_lines(view.failures, screen, is_cut)]
    if not view.workers:
        return ["No worker is running. Start one with `farm workers start`.", *rest]
    shown = view.workers
    if height is not None and len(shown) > (room := max(height - len(rest) - 4, _FEWEST_WORKERS_SHOWN)) + 1:
        shown = sorted(shown, key=lambda one: {"busy": 1, "idle": 2}.get(one.worker.state, 0))[:room]
    hidden = len(view.workers) - len(shown)
    more = [f"and {hidden:,} more; `farm top --once` lists them all."] * bool(hidden)
    return [_totals([one.worker for one in view.workers]), "", *_worker_lines(shown, screen, is_cut), *more, *rest]


def _totals(workers: Sequence[Worker]) -> str:
    states = ", ".join(f"{count} {state}" for state, count in sorted(Counter(one.state for one in workers).items()))
    return plain(
        f"{counted(len(workers), 'worker')} on {counted(len({one.host for one in workers}), 'host')}: {states}"
    )


def _worker_lines(workers: Sequence[WorkerView], screen: Screen, is_cut: bool) -> list[str]:
    has_cards = any(one.worker.gpu_name for one in workers)
    rows = [
        (
            one.worker.name,
            (one.worker.gpu_name or "cpu").removeprefix("NVIDIA "),
            *(_card_cells(one.card) if has_cards else ()),
            one.worker.state,
            one.user,
            shortened(_doing(one), _LONGEST_CASE),
        )
        for one in workers
    ]
    headings = ("worker", "device", *(("MHz", "°C", "util") if has_cards else ()), "state", "user", "case")
    return (
        Table.of_rows(headings, rows)
        .narrowed(screen.width, _DISPENSABLE_OF_WORKERS * is_cut, _ROOM_FOR_CASE)
        .lines(screen)
    )


def _doing(view: WorkerView) -> str:
    """The case comes first, since the note may be of another run's install."""
    note = view.worker.note or ""
    return f"{view.case} ({note.removesuffix('.')})" if view.case and note else view.case or note


def _card_cells(card: Reading | None) -> tuple[str, str, str]:
    if card is None:
        return "", "", ""
    return (
        "" if card.sm_mhz is None else f"{card.sm_mhz}{' throttled' * card.is_throttled}",
        "" if card.celsius is None else str(card.celsius),
        "" if card.utilisation is None else f"{card.utilisation:.0%}",
    )


def _failure_lines(failures: Sequence[FailureView], screen: Screen, is_cut: bool) -> list[str]:
    rows = [
        (
            f"{spell_age(time.time() - one.at)} ago",
            one.run,
            one.user,
            one.result.status,
            f"{shortened(one.case, _LONGEST_CASE)}: {shortened(cause(one.result.detail), _LONGEST_CASE)}",
        )
        for one in failures
    ]
    table = Table.of_rows(("failed", "run", "user", "status", "case"), rows)
    table = table.narrowed(screen.width, _DISPENSABLE_OF_FAILURES * is_cut, _ROOM_FOR_FAILURE)
    return ["", *table.lines(screen)] if rows else []
