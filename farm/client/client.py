"""The library's way to a farm: its server, its workers and its runs."""

import logging
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from msgspec.structs import asdict

from farm import routing
from farm.client.devices import Gpus, choose_devices
from farm.client.judging import contest_planner, rules_for
from farm.client.local_workers import LocalWorkers
from farm.client.run import Run
from farm.client.server_connection import ServerConnection
from farm.errors import BadInput, Unavailable, raising_farm_errors, require
from farm.ledger import head_starts, runs, submission
from farm.ledger.roster import live_workers
from farm.matrix.contests.planning import ContestRequest, Paths
from farm.matrix.overrides import overrides_from
from farm.matrix.plan import Plan
from farm.matrix.request import Files, GivenMatrix, Request, ScriptOptions
from farm.records import Suite
from farm.server import managed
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
        if not self.server.url and not managed.is_running():
            return []
        return [asdict(worker) for worker in live_workers(self.server.ledger)]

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
    ) -> Run:
        """Checks a matrix and queues its cases. It is a path, a built-in's name, or a dict of the TOML's shape.

        `set` gives axes other values, `files` gives code as text by file name, and `against` is a git revision.
        `reuse` is a result file or a folder of them, whose rows are copied where nothing has changed.
        `start_from` is the same for a search, which starts from what they found.
        The rest is for a script or a folder of them: its arguments, its own timing functions, and a call's seconds.
        """
        script = ScriptOptions(args, timed_by, timeout)
        request = Request(matrix, overrides_from(set), files or {}, against, script=script)
        return self.submit_request(request.reusing(reuse).starting_from(start_from))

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
    ) -> Run:
        """Queues candidates, given as source text by name or as paths, to be judged as `farm judge` does.

        `problem` is a path, a matrix, or the text of a KernelBench file.
        """
        require("candidates", candidates, Mapping | Sequence | os.PathLike, "source texts by name, or paths")
        request = ContestRequest(
            problem, candidates, dtype, rules_for(baseline, tolerance, timeout, max_memory, unconfined)
        )
        return self._start(contest_planner(self.server, request)(lambda: None))

    def head_start(self, suite: Suite, bundle: Bundle) -> str | None:
        """As `plan_run` takes it. Whatever is wrong with the server is reported once the plan is known to be right."""
        with suppress(Unavailable):
            on_gpus = {one.id: one.device != "cpu" for one in live_workers(self.server.ledger)}
            on_gpus |= {slot.id: slot.gpu is not None for slot in self.local_workers.slots}
            route = routing.ANY_GPU if any(on_gpus.values()) else routing.CPU
            return head_starts.offer(self.server.ledger, suite, bundle, route, sum(on_gpus.values()) or len(on_gpus))
        return None

    def submit_request(self, request: Request) -> Run:
        return self._start(self.server.plan(request))

    def _start(self, plan: Plan) -> Run:
        run = self.store(plan)
        submission.start(self.server.ledger)
        return run

    def store(self, plan: Plan) -> Run:
        """`submission.start`, or any worker's next sweep, then sends it to the workers."""
        if plan.reuse:
            from farm.client.reusing import add_offers  # pyarrow takes a while to import

            add_offers(plan, plan.reuse, self.notify)
        if plan.start_from:
            from farm.client.search_starts import start_from

            start_from(plan, plan.start_from, self.notify)
        if submission.evicts_keys(self.server.ledger):
            self.notify(
                "This Redis drops keys when it is full, which would lose results. Set maxmemory-policy noeviction."
            )
        record = submission.write(self.server.ledger, plan)
        self.server.note_write()
        scripts = [suite for suite in record.suites if suite.is_script]
        cases = record.cases - sum(len(suite.variants) or 1 for suite in scripts)
        queued = [f"{cases:,} cases"] * bool(cases) + [counted(len(scripts), "script")] * bool(scripts)
        more = " Its search adds more as it goes." * any(suite.search for suite in record.suites)
        self.notify(f"Queued {' and '.join(queued)} as run {record.id}.{more}")
        return Run(self.server, record, owner=self)

    def get_run(self, run_id: str | None = None) -> Run:
        """With no id, your latest."""
        return Run(self.server, runs.find_run(self.server.ledger, run_id, submission.current_user()), owner=self)

    def runs(self) -> list[Run]:
        """Everyone's, newest first."""
        found = []
        for run_id in runs.run_ids(self.server.ledger) if self.server.url or managed.has_data() else ():
            try:
                found.append(self.get_run(run_id))
            except BadInput as error:  # it was removed meanwhile, or is of a newer format
                self.notify(str(error))
        return found
