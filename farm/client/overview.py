"""Gathers what `farm top` shows. It reads only the runs that are in hand or next, however many wait."""

import functools
from contextlib import suppress
from typing import Any

from farm import routing
from farm.client.polling import Obstacles
from farm.client.server_connection import ServerConnection
from farm.client.status import status_of
from farm.errors import BadInput
from farm.host.gpus import Reading
from farm.ledger import activity, requests, runs, summaries
from farm.ledger.roster import live_workers
from farm.render.top import FailureView, View, WorkerView
from farm.text.words import spell_case

_RUNS, _FAILURES = 12, 5
_CARD_S = 1.0


class Overview:
    def __init__(self, server: ServerConnection) -> None:
        self._server = server
        self._run = functools.lru_cache(256)(lambda run_id: runs.read_as_planned(server.ledger, run_id))
        self._spelled = functools.lru_cache(1024)(self._spell)

    def read(self) -> View:
        if not self._server.may_have_runs:
            return View([], [], False, [])
        ledger = self._server.ledger
        workers, in_hand, failed = (
            live_workers(ledger),
            activity.cases_in_hand(ledger),
            activity.recent_failures(ledger),
        )
        cards = {worker.id: requests.ReadCard() for worker in workers if worker.gpu_name}
        readings = requests.ask(ledger, cards, Reading, _CARD_S) if cards and requests.has_channels(ledger) else {}
        # The roster may be a heartbeat behind, and still name the run before.
        run_of = {one.id: in_hand[one.id].run if one.id in in_hand else one.run for one in workers}
        taken = set(filter(None, run_of.values()))
        wanted = {*taken, *activity.upcoming_runs(ledger, _RUNS + 1), *(one.place.run for one in failed[:_FAILURES])}
        by_id = {run.id: run for run in summaries.read_some(ledger, list(wanted), lambda _: None)}
        unfinished = sorted(
            (run for run in by_id.values() if run.progress.pending),
            key=lambda run: (run.id not in taken, routing.PRIORITIES[run.priority], run.submitted_at),
        )
        users: dict[str | None, str] = {run.id: run.user for run in by_id.values()}
        obstacles = Obstacles(ledger)
        return View(
            workers=[
                WorkerView(
                    worker,
                    readings.get(worker.id),
                    users.get(run_of[worker.id], ""),
                    self._spelled(in_hand[worker.id]) if worker.id in in_hand else "",
                )
                for worker in workers
            ],
            runs=[status_of(run, obstacles) for run in unfinished[:_RUNS]],
            has_more_runs=len(unfinished) > _RUNS,
            failures=[
                FailureView(one.at, by_id[one.place.run].user, one.place.run, self._spelled(one.place), one.result)
                for one in failed[:_FAILURES]
                if one.place.run in by_id
            ],
        )

    def _spell(self, place: activity.Place) -> str:
        with suppress(BadInput):  # it was removed meanwhile, or is of a newer format
            if found := activity.read_case(self._server.ledger, place):
                group, case = found
                if group.suite >= len(self._run(place.run).suites):  # it has grown
                    self._run.cache_clear()
                run = self._run(place.run)
                row: dict[str, Any] = {name: getattr(case, name) for name in case.__struct_fields__}
                row |= {"benchmark": run.suite_of(group).benchmark, "params": group.params}
                return spell_case(row, list(run.param_types))
        return ""
