"""How the commands that wait for a run end."""

import json
import os
import re
import signal
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from farm.cli.options import notify
from farm.errors import ExitCode

if TYPE_CHECKING:
    from farm.client.run import Run
    from farm.client.whole_run import Ended
    from farm.results.columns import Row

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_AGAIN_S = 0.01


def conclude_whole_run(ended: "Ended", output: Path | None, output_format: str = "text") -> tuple[ExitCode, Path]:
    """Raises whatever interrupted the run, once its file is written."""
    name = re.sub(r"[^\w.-]+", "_", ended.run.name)[:100]
    file = ended.file_for(output) if output else Path(f"{name}-{ended.run.id}.parquet")
    code = conclude(ended.run, file, output_format)
    if ended.interruption:
        raise ended.interruption
    return code, file


def conclude(run: "Run", file: Path | None, output_format: str = "text") -> ExitCode:
    """Writes the file, if one is wanted, and prints the closing table, or a contest's rankings."""
    from farm.render.ranking import ContestSummary
    from farm.render.screen import Screen
    from farm.render.summary import Summary

    record, rows = run.snapshot()
    summary = ContestSummary() if all(suite.is_contest for suite in record.suites) else Summary(record, file)
    if file is None:
        for row in rows:
            summary.add(row)
    else:
        from farm.results.parquet import write_parquet

        write_parquet(file, record, _passed_to(summary.add, rows))
    if output_format == "json" and isinstance(summary, ContestSummary):
        click.echo(json.dumps(summary.record(), indent=2))
    else:
        screen = Screen.standard_output()
        screen.print(summary.lines(screen))
    if file is not None:
        notify(f"Wrote {file}")
    if summary.is_cancelled:
        notify(f"The run was cancelled. `farm retry {run.id}` queues the rest again.")
        return ExitCode.INTERRUPTED
    return ExitCode.CASE_FAILED if summary.has_failures else ExitCode.FINE


def _passed_to(add: Callable[["Row"], None], rows: Iterable["Row"]) -> Iterator["Row"]:
    for row in rows:
        add(row)
        yield row


def interrupt_on_signals() -> None:
    for number in _STOP_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, _interrupt_once)
    sys.unraisablehook = _interrupt_again


def _interrupt_once(received: int, _: object) -> None:
    """Further signals would cut short the writing and the tidying up."""
    if received == signal.SIGHUP:  # so would printing to a terminal that is gone
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for stream in (sys.stdout, sys.stderr):
            if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                os.dup2(nowhere, stream.fileno())
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _interrupt_again(dropped: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that lands in a `__del__`, and redis-py runs one at each poll."""
    if dropped.exc_type is KeyboardInterrupt:
        signal.signal(signal.SIGALRM, _interrupt_once)
        signal.setitimer(signal.ITIMER_REAL, _AGAIN_S)
    else:
        sys.__unraisablehook__(dropped)
