"""The library's way to a farm: its server, its workers and its runs."""

import functools
import logging
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from msgspec.structs import asdict

from farm import routing
from farm.client.devices import Gpus, choose_devices
from farm.client.judging import contest_planner, rules_for
from farm.client.local_workers import LocalWorkers
from farm.client.remote_workers import running_workers
from farm.client.run import Run
from farm.client.server_connection import ServerConnection
from farm.client.status import Status, statuses
from farm.errors import BadInput, Unavailable, raising_farm_errors, require
from farm.ledger import head_starts, runs, submission, summaries
from farm.ledger.roster import live_workers
from farm.ledger.summaries import Summary
from farm.matrix.contests.planning import ContestRequest, Paths
from farm.matrix.meanwhile import NOTHING, Offered
from farm.matrix.overrides import overrides_from
from farm.matrix.plan import Plan
from farm.matrix.request import Files, GivenMatrix, Request, ScriptOptions
from farm.records import Suite
from farm.sources.bundle import Bundle
from farm.text.words import counted

log = logging.getLogger("farm")


class Client:
    """Connects to `url`, else to FARM_URL, else to the server that farm manages. Closing it stops what it started.

    Notices, such as that an `exclude` matches nothing, go to `notify`, or else to the logger `farm` at level INFO.
    With `keep_server`, the managed server goes on after it.
    """

    def __init__(
        self, url: str | None = None, *, notify: Callable[[str], None] | None = None, keep_server: bool = False
    ) -> None:
        require("url", url, str | None, "text")
        require("notify", notify, Callable | None, "a function")
        self.notify = notify or (lambda message: log.info("%s", message))
        self.server = ServerConnection(url or os.environ.get("FARM_URL") or None, self.notify, keep_server)
        self.local_workers = LocalWorkers(self.server)
        self._close = weakref.finalize(self, self.server.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Runs are kept, finished or not."""
        self._close()

    @raising_farm_errors()
    def start_workers(self, gpus: Gpus = None, cpus: int | None = None) -> list[str]:
        """Starts a worker on each of these GPUs that has none, and `cpus` more. Returns their names when ready.

        With neither, it takes every visible GPU, or failing that, one CPU worker.
        """
        cards, count = choose_devices(gpus, cpus, self.notify)
        served = {worker.device for worker in live_workers(self.server.ledger)}
        names = self.local_workers.start([card for card in cards if card.uuid not in served], count)
        self.local_workers.wait_until_ready()
        return names

    def stop_workers(self) -> None:
        """Those that this client started. Their unfinished cases go back to the queue."""
        self.local_workers.stop()

    def workers(self) -> list[dict[str, Any]]:
        """The live workers of every host, as `farm workers list --json` prints them."""
        return [asdict(worker) for worker in running_workers(self.server)]

    @raising_farm_errors()
    def submit(
        self,
        matrix: GivenMatrix,
        *,
        set: Mapping[str, Any] | None = None,
        files: Files | None = None,
        against: str | None = None,
        reuse: str | os.PathLike[str] | None = None,
        start_from: str | os.PathLike[str] | None = None,
        args: Sequence[str] = (),
        timed_by: Sequence[str] = (),
        timeout: float | None = None,
        priority: str = routing.NORMAL,
    ) -> Run:
        """Checks a matrix and queues its cases. It is a path, a built-in's name, or a dict of the TOML's shape.

        `set` gives axes other values, `files` gives code as text by file name, and `against` is a git revision.
        `reuse` is a result file or a folder of them, whose rows are copied where nothing has changed.
        `start_from` is the same for a search, which starts from what they found.
        `priority` is "low", "normal" or "high".
        The rest is for a script or a folder of them: its arguments, its own timing functions, and a call's seconds.
        """
        script = ScriptOptions(args, timed_by, timeout)
        request = Request(matrix, overrides_from(set), files or {}, against, script=script)
        return self.submit_request(request.reusing(reuse).starting_from(start_from), priority)

    @raising_farm_errors()
    def judge(
        self,
        problem: GivenMatrix,
        candidates: Mapping[str, str] | Paths,
        *,
        dtype: Any = None,
        baseline: str | None = None,
        tolerance: float | None = None,
        timeout: float = 300,
        max_memory: float = 16,
        unconfined: bool = False,
        priority: str = routing.NORMAL,
    ) -> Run:
        """Queues candidates, given as source text by name or as paths, to be judged as `farm judge` does.

        `problem` is a path, a matrix, or the text of a KernelBench file.
        """
        require("candidates", candidates, Mapping | Sequence | os.PathLike, "source texts by name, or paths")
        routing.require_priority(priority)
        request = ContestRequest(
            problem, candidates, dtype, rules_for(baseline, tolerance, timeout, max_memory, unconfined)
        )
        return self._start(contest_planner(self.server, request)(NOTHING), priority)

    def head_start(self, suite: Suite, bundle: Bundle, circumstances: str) -> Offered | None:
        """As `Meanwhile` takes it. Whatever is wrong with the server is reported once the plan is known to be right."""
        with suppress(Unavailable):
            on_gpus = {one.id: one.device != "cpu" for one in live_workers(self.server.ledger)}
            own = {slot.id: slot.gpu is not None for slot in self.local_workers.slots}
            were_up = bool(on_gpus) and not own  # new ones would import no sooner than this process
            on_gpus |= own
            route = routing.ANY_GPU if any(on_gpus.values()) else routing.CPU
            ledger, count = self.server.ledger, sum(on_gpus.values()) or len(on_gpus)
            run = head_starts.offer(ledger, suite, bundle, route, count, asks_for_plots=were_up)
            return Offered(run, functools.partial(head_starts.take_plots, ledger, run, circumstances))
        return None

    def submit_request(self, request: Request, priority: str = routing.NORMAL) -> Run:
        routing.require_priority(priority)
        return self._start(self.server.plan(request), priority)

    def _start(self, plan: Plan, priority: str) -> Run:
        run = self.store(plan, priority)
        submission.start(self.server.ledger)
        return run

    def store(self, plan: Plan, priority: str = routing.NORMAL) -> Run:
        """`submission.start`, or any worker's next sweep, then sends it to the workers."""
        if plan.reuse:
            from farm.client.reusing import add_offers  # pyarrow takes a while to import

            add_offers(plan, plan.reuse, self.notify)
        if plan.start_from:
            from farm.client.search_starts import start_from

            start_from(plan, plan.start_from, self.notify)
        for risk in submission.risks_of_loss(self.server.ledger):
            self.notify(f"This Redis {risk}")
        record = submission.write(self.server.ledger, plan, priority)
        self.server.note_write()
        scripts = [suite for suite in record.suites if suite.is_script]
        cases = record.cases - sum(len(suite.variants) or 1 for suite in scripts)
        queued = [counted(cases, "case")] * bool(cases) + [counted(len(scripts), "script")] * bool(scripts)
        more = " Its search adds more as it goes." * any(suite.search for suite in record.suites)
        self.notify(f"Queued {' and '.join(queued)} as run {record.id}.{more}")
        return Run(self.server, record, owner=self)

    def get_run(self, run_id: str | None = None) -> Run:
        """With no id, your latest."""
        return Run(self.server, runs.find_run(self.server.ledger, run_id, submission.current_user()), owner=self)

    def runs(self) -> list[Run]:
        """Everyone's, newest first."""
        return [Run(self.server, summary, owner=self) for summary in self._summaries()]

    def status(self) -> list[Status]:
        """Of everyone's runs, newest first, as `farm status --json` prints it."""
        return statuses(self.server.ledger, self.notify) if self.server.may_have_runs else []

    def remove_older_than(self, seconds: float, *, force: bool = False) -> int:
        """Removes your runs that ended longer ago than that, or by `force` everyone's. Returns how many.

        A run with pending cases is always kept.
        """
        require("seconds", seconds, int | float, "a number")
        if not seconds >= 0:
            raise BadInput(f"seconds must be 0 or more, not {seconds}")
        before, you = time.time() - seconds, submission.current_user()
        old = [run for run in self._summaries() if run.worked_at < before]
        ended = [run for run in old if not run.progress.pending]
        doomed = [run for run in ended if force or run.user == you]
        if pending := len(old) - len(ended):
            self.notify(f"Keeping {counted(pending, 'old run')} with pending cases; `farm cancel` ends one.")
        if others := len(ended) - len(doomed):
            self.notify(f"Keeping {counted(others, 'old run')} of other users; --force removes those too.")
        return sum(runs.remove_if_unchanged(self.server.ledger, run) for run in doomed)

    def _summaries(self) -> list[Summary]:
        return list(summaries.read_all(self.server.ledger, self.notify)) if self.server.may_have_runs else []
