"""A run on a server: following it, changing it, and getting its results."""

import functools
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from farm.client.leaders import LeaderNews, best_so_far
from farm.client.polling import WORKER_TIMEOUT_S, Obstacles, Poller
from farm.client.script_output import ScriptOutput, read_outputs, write_outputs
from farm.client.server_connection import ServerConnection
from farm.client.status import Status, status_of
from farm.errors import BadInput, TimedOut, raising_farm_errors, require
from farm.host.files import require_writable
from farm.ledger import runs, summaries
from farm.ledger.cursor import Cursor
from farm.ledger.growth import Growth
from farm.ledger.reuse import read_all_dependencies
from farm.ledger.submission import current_user
from farm.ledger.summaries import Summary
from farm.matrix.overrides import overrides_from
from farm.matrix.request import Files, GivenMatrix, Request
from farm.records import RunRecord
from farm.results.columns import Row
from farm.results.rows import RowMaker, read_rows

if TYPE_CHECKING:
    import pyarrow


def result_path(path: str | os.PathLike[str]) -> Path:
    require("a result file", path, str | os.PathLike, "a path")
    require_writable(file := Path(path).expanduser())
    return file


class Run:
    """`Client.submit` and `Client.get_run` give one. It works while its client is open."""

    def __init__(self, server: ServerConnection, run: RunRecord | Summary, owner: object) -> None:
        self.id, self.name, self.user = run.id, run.name, run.user
        self._record = run if isinstance(run, RunRecord) else None
        self._server, self._owner = server, owner  # a client that is dropped closes
        self._growth: Growth | None = None
        self._retries = 0

    def __repr__(self) -> str:
        return f"<farm.Run {self.id} {self.name!r}>"

    @property
    def record(self) -> RunRecord:
        return self._record or self._refreshed()

    def status(self) -> Status:
        """What `farm status RUN --json` prints."""
        summary = summaries.read_one(self._server.ledger, self.id)
        status = status_of(summary, Obstacles(self._server.ledger))
        if summary.may_grow and summary.progress.pending and (best := best_so_far(self._refreshed())):
            status["best"] = best
        return status

    def rows(self, *, worker_timeout: float = WORKER_TIMEOUT_S) -> Iterator[dict[str, Any]]:
        """Each case's row once, with every column of the result file, as results arrive.

        The rows of a point come together. It ends when no case is pending, and each call starts from the beginning.
        """
        from farm.results.parquet import completer

        ledger = self._server.ledger
        poller = Poller(ledger, self.record, worker_timeout, self._server.notify)
        cursor, maker = Cursor(ledger, poller.persistently(self._refreshed)), RowMaker(ledger)
        record, complete = cursor.run, completer(cursor.run)
        for progress in poller.polls():
            has_yielded, retries = False, self._retries
            for point in poller.resumed(functools.partial(cursor.read, progress)):
                if cursor.run is not record:
                    record, complete = cursor.run, completer(cursor.run)
                rows = poller.persistently(functools.partial(maker.rows, record, point, progress.cancelled))
                yield from map(complete, rows)
                has_yielded = True
                self._server.require_open()
                if self._retries != retries:  # what was cancelled is pending again
                    break
            # Whoever got a row may have extended the run, so it ends only after a poll that gave none.
            if not (progress.pending or has_yielded) and cursor.has_given(progress):
                return

    def wait(
        self,
        timeout: float | None = None,
        *,
        worker_timeout: float = WORKER_TIMEOUT_S,
        progress: bool = False,
        when_stuck: Callable[[], bool] = lambda: False,
    ) -> Self:
        """Returns when no case is pending. `progress` draws a bar on standard error.

        It raises `TimedOut` after `timeout` seconds, and `Unavailable` once no worker could take the cases for
        `worker_timeout` seconds. Either way the run goes on.
        """
        require("timeout", timeout, int | float | None, "a number of seconds")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with ExitStack() as stack:
            bar = None
            if progress:
                from farm.render.progress import ProgressBar

                bar = stack.enter_context(ProgressBar(self.name))
            notify = bar.say if bar else self._server.notify
            poller, news = Poller(self._server.ledger, self.record, worker_timeout, notify, when_stuck), LeaderNews()
            for found in poller.polls():
                if found.batches > self.record.batches and any(suite.search for suite in self.record.suites):
                    for line in news.lines(poller.persistently(self._refreshed)):
                        notify(line)
                if not found.pending:
                    break
                if time.monotonic() > deadline:
                    raise TimedOut(f"run {self.id} still has {found.pending:,} pending cases after {timeout:g} s")
                if bar:
                    bar.update(found.counts)
        return self

    def table(self, *, wait: bool = True) -> "pyarrow.Table":
        """The rows in the matrix's order. Without `wait`, unfinished cases are `pending`."""
        from farm.results.parquet import table_of

        if wait:
            self.wait()
        return table_of(*self.snapshot())

    @raising_farm_errors()
    def save(self, path: str | os.PathLike[str], *, wait: bool = True, force: bool = False) -> None:
        """Writes the result file, as `farm collect` does. An unfinished run replaces a finished one only by `force`."""
        from farm.results.parquet import write_parquet

        file = result_path(path)
        if wait:
            self.wait()
        if not force:
            self.require_nothing_lost(file)
        write_parquet(file, *self.snapshot())
        write_outputs(self.outputs(), self.record, file)

    def outputs(self) -> list[ScriptOutput]:
        """What each script that has ended printed, and the files that it wrote."""
        return list(read_outputs(self._server.ledger, self._refreshed()))

    @raising_farm_errors()
    def extend(self, matrix: GivenMatrix, *, set: Mapping[str, Any] | None = None, files: Files | None = None) -> int:
        """Adds those of a matrix's cases that the run lacks, and returns how many. It is always safe to repeat."""
        plan = self._server.plan(Request(matrix, overrides_from(set), files or {}))
        self._growth = self._growth or Growth(self._server.ledger, self.id)
        self._server.note_write()
        return self._growth.add(plan)

    def cancel(self, *, force: bool = False) -> int:
        """Stops it and keeps its results. Returns how many of its cases are cancelled. Another's run needs `force`."""
        if not force:
            self.require_own("cancel")
        runs.cancel(self._server.ledger, self.record)
        return runs.read_progress(self._server.ledger, self.record).counts.get("cancelled", 0)

    def retry(self, *, force: bool = False) -> int:
        """Queues its failed and cancelled cases again, and returns how many. Another's run needs `force`."""
        if not force:
            self.require_own("retry")
        self._retries += 1
        return runs.retry(self._server.ledger, self.record)

    def remove(self, *, force: bool = False) -> None:
        """Deletes it and its results from the server. One that is running, or is another's, needs `force`."""
        if not force:
            self.require_removable()
        runs.remove(self._server.ledger, self.record)

    def snapshot(self) -> tuple[RunRecord, Iterator[Row]]:
        """The run as it is now, and its rows in order, without their null columns."""
        record = self._refreshed()
        dependencies = read_all_dependencies(self._server.ledger, self.id)
        return replace(record, dependencies=dependencies), read_rows(self._server.ledger, record)

    def require_own(self, verb: str) -> None:
        if self.user != (you := current_user()):
            raise BadInput(
                f"run {self.id} belongs to {self.user}, and you are {you}. "
                f"To {verb} it anyway, add --force (in Python, force=True)."
            )

    def require_removable(self) -> None:
        self.require_own("remove")
        if runs.read_progress(self._server.ledger, self.record).state == "running":
            raise BadInput(f"run {self.id} is running; cancel it first, or add --force (in Python, force=True)")

    def require_nothing_lost(self, file: Path) -> None:
        """If the run were written there now."""
        from farm.results.reading import finished_run_in

        progress = runs.read_progress(self._server.ledger, self.record)
        unfinished = "pending" if progress.pending else "cancelled" if progress.counts.get("cancelled") else None
        if unfinished and (other := finished_run_in(file)) not in (None, self.id):
            raise BadInput(
                f"{file} holds the finished run {other}, and run {self.id} has {unfinished} cases. "
                "Name another file, or add --force (in Python, force=True) to replace it."
            )

    def _refreshed(self) -> RunRecord:
        self._record = runs.read_run(self._server.ledger, self.id)
        return self._record
