"""Waiting for a run with a progress bar, and the closing table."""

import gc
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from farm.errors import ExitCode, Unavailable
from farm.ledger import roster, runs
from farm.ledger.connection import Ledger, Unreachable
from farm.records import Run
from farm.results.rows import read_rows
from farm.results.summary import Summary
from farm.tables.escaping import plain
from farm.tables.screen import Screen
from farm.tables.words import spell_counts

_POLL_S = 0.1
_OUTAGE_S = 120
_LOG_EVERY_S = 30  # in place of the bar, where standard error is no terminal


def obstacles(ledger: Ledger, run: Run) -> tuple[list[str], bool]:
    """Why some of the run's cases cannot be taken, and whether that goes for all that is left."""
    if problem := ledger.disk_problem():
        return [problem], True
    workers = roster.live_workers(ledger)
    reasons = [roster.why_unserved(lane, workers) for lane in runs.waiting_lanes(ledger, run)]
    working = any(worker.run == run.id and worker.state == "busy" for worker in workers)
    if not reasons and not working:  # what is left is leased, by workers that are dead or blocked
        reasons = [roster.why_unserved("any", workers)]
    return list(dict.fromkeys(filter(None, reasons))), all(reasons) and not working


def wait_for(ledger: Ledger, run: Run, worker_timeout: float, when_stuck: Callable[[], bool] = lambda: False) -> None:
    """Returns when no case is pending. `when_stuck` may start workers, and says whether it did."""
    console = Console(stderr=True, highlight=False, markup=False)
    text = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[counts]}", markup=False)
    columns = text[0], BarColumn(), MofNCompleteColumn(), text[1], TimeElapsedColumn(), TimeRemainingColumn()
    said: set[str] = set()
    moving = reached = logged = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(plain(run.name), total=run.cases, counts="")
        while True:
            now = time.monotonic()
            try:
                progress = runs.read_progress(ledger, run)
                if not progress.pending:
                    return
                reasons, stuck = obstacles(ledger, run)
                reached = now
            except Unreachable as error:
                if now - reached > _OUTAGE_S:
                    raise
                reasons, stuck = [f"{error} Trying again."], False
            else:
                counts = spell_counts(progress.counts | {"pending": 0})
                bar.update(task, completed=run.cases - progress.pending, counts=counts)
                if not console.is_terminal and now - logged > _LOG_EVERY_S:
                    console.print(f"{run.cases - progress.pending:,}/{run.cases:,} {counts}")
                    logged = now
            if not stuck or when_stuck():
                moving = time.monotonic()
            elif now - moving > worker_timeout:
                kept = f"The run is kept: `farm collect FILE --run {run.id}` waits again, or with --no-wait writes it."
                raise Unavailable("\n".join([*reasons, kept]))
            for reason in set(reasons) - said:
                console.print(reason, soft_wrap=True)
            said = set(reasons)
            time.sleep(_POLL_S)


def conclude(ledger: Ledger, run: Run, file: Path | None) -> ExitCode:
    """Writes the file, if one is wanted, and prints the closing table."""
    gc.set_threshold(1_000_000)  # rows hold no cycles, and looking for some slows a large run
    summary = Summary(run, file)
    if file is None:
        for row in read_rows(ledger, run):
            summary.add(row)
    else:
        from farm.results.parquet import write_parquet

        write_parquet(file, run, summary.watching(read_rows(ledger, run)))
    screen = Screen.standard_output()
    screen.print(summary.lines(screen))
    if file is not None:
        Console(stderr=True, highlight=False, markup=False).print(f"Wrote {file}", soft_wrap=True)
    return ExitCode.CASE_FAILED if summary.has_failures else ExitCode.FINE
