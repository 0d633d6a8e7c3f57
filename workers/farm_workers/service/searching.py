"""Whoever has the last result of a search's generation adds the next, so a search needs no process of its own."""

import functools
import importlib
import math
import random
import threading
from collections.abc import Sequence

from farm import routing
from farm.errors import BadInput
from farm.execution.finals import Candidate
from farm.ledger import runs
from farm.ledger.connection import Ledger
from farm.ledger.leases import Entry
from farm.ledger.roster import live_workers
from farm.ledger.searches import Searches
from farm.matrix.plan import identity
from farm.matrix.spaces import generation_size, space_of
from farm.records import Case, Group, Leader, RunRecord, Search, parsed
from farm.search.evidence import Times, decode_earlier, ranked, times_of
from farm.search.proposals import next_generation
from farm.statistics import quantile
from farm.tuning.shapes import distance

_NEIGHBOURS = 3
_RUNS_REMEMBERED = 8


def read_candidates(
    ledger: Ledger, run: RunRecord, batches: Sequence[int], last: Entry | None = None
) -> list[Candidate]:
    """The cases of these parts that have a result, counting `last`, which is not recorded yet."""
    gpu_name = functools.cache(lambda key: runs.read_environment(ledger, run, key).gpu_name)
    candidates = []
    for stored in runs.read_batches(ledger, run, batches):
        for number, case in enumerate(stored.batch.groups[0].cases):
            own = last if last and (stored.number, number) == (last.batch, last.case) else None
            if result := own.result if own else stored.results.get(number):
                name = own.environment.gpu_name if own else gpu_name(result.environment)
                generation = stored.generations.get(number, 0)
                candidates.append(Candidate(case, result, name, stored.number, number, generation))
    return candidates


@functools.cache
def import_model_meanwhile() -> None:
    """It takes seconds, which would otherwise come between the first generation and the second."""
    threading.Thread(target=importlib.import_module, args=["farm.search.model"], daemon=True).start()


class Searcher:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._searches_of = functools.lru_cache(_RUNS_REMEMBERED)(functools.partial(Searches, ledger))

    def advance(self, run_id: str, group: Group, last: Entry) -> RunRecord | None:
        """Returns the run if the search has ended, so that its final is due. It is safe to repeat."""
        assert group.part
        searches, start = self._searches_of(run_id), group.part.search
        start = last.batch - group.part.index if start is None else start
        run, cases = searches.catch_up(), list[Case]()
        while True:
            batches = run.batches_of_point(last.batch, group.part)
            if batches[-1] >= last.batch - group.part.index + len(group.part.sizes):  # it has a successor already
                results = runs.point_of(runs.read_batches(self._ledger, run, batches)).results
                return run if sum(result is None for _, result in results) <= 1 else None
            if not (cases := [case for case in cases if case not in searches.cases_at(run, group)]):
                found, workers = (
                    read_candidates(self._ledger, run, batches, last),
                    self._workers_for(run, searches, group),
                )
                lanes = _by_lane(found)
                cases = [one for own in lanes.values() for one in self._proposed(run, searches, start, own, workers)]
                leaders = list(filter(None, map(_leader, lanes.values())))
            if not cases:
                return run
            if searches.add_generation(run, start, cases, leaders, workers):
                return None
            run = searches.catch_up()

    def _proposed(
        self, run: RunRecord, searches: Searches, start: int, own: list[Candidate], workers: int
    ) -> list[Case]:
        """For one provider and mode."""
        group, case = searches.starts[start], own[0].case
        suite, lane = run.suites[group.suite], _lane(case)
        assert suite.search and group.part
        times = _times(own)
        if not (size := _next_size(suite.search, len(times), sum(one.result.worker_s or 0 for one in own), workers)):
            return []
        earlier = decode_earlier(group.part.earlier).get(case.provider, {}).get(case.mode)
        nearest = [rows for one in self._neighbours(run, searches, start) if (rows := _by_lane(one).get(lane))]
        neighbours = [*filter(None, [earlier]), *map(_times, nearest)]
        # What is wrong at another shape cannot win here, so it counts as a failure.
        barred: Times = {one.case.config: None for rows in nearest for one in rows if one.result.status == "wrong"}
        tried = {one.config for one in searches.cases_at(run, group) if _lane(one) == lane} | barred.keys()
        rng = random.Random(f"{suite.measure.seed} {group.params} {lane} {len(times)}")
        try:
            space = space_of(suite.search, group.params, *lane)
            configs = next_generation(space, times | barred, neighbours, tried, size, rng)
        except BadInput as error:  # which would be taken for a cancelled run, and the batch tried again for ever
            raise ValueError(f"its farm cannot read the submitter's space: {error}") from error
        variants = dict.fromkeys(one.case.variant for one in own)
        return [Case(*lane, config, variant) for config in configs for variant in variants]

    def _neighbours(self, run: RunRecord, searches: Searches, start: int) -> list[list[Candidate]]:
        own = searches.starts[start]
        alike = {
            batch: (distance(parsed(own.params), parsed(group.params)), group.part)
            for batch, group in searches.starts.items()
            if batch != start and group.part and identity(run.suites[group.suite]) == identity(run.suites[own.suite])
        }
        nearest = sorted(alike, key=lambda batch: alike[batch][0])[:_NEIGHBOURS]
        return [read_candidates(self._ledger, run, run.batches_of_point(batch, alike[batch][1])) for batch in nearest]

    def _workers_for(self, run: RunRecord, searches: Searches, group: Group) -> int:
        """Its share of those that could take the run's searches."""
        target, workers = routing.target_of(run.suites[group.suite].gpu_model), live_workers(self._ledger)
        able = sum(target == routing.ANY or target in routing.routes_of(one.gpu_name) for one in workers)
        return max(1, math.ceil(able / len(searches.starts)))


def _lane(case: Case) -> tuple[str, str]:
    return case.provider, case.mode


def _by_lane(candidates: list[Candidate]) -> dict[tuple[str, str], list[Candidate]]:
    lanes: dict[tuple[str, str], list[Candidate]] = {}
    for candidate in (one for one in candidates if one.case.is_tuned):
        lanes.setdefault(_lane(candidate.case), []).append(candidate)
    return lanes


def _times(candidates: list[Candidate]) -> Times:
    return times_of((one.case.config, one.result, one.gpu_name) for one in candidates)


def _next_size(search: Search, tried: int, spent_s: float, workers: int) -> int:
    affordable = tried * search.seconds / max(spent_s, 1e-3) if search.seconds else math.inf
    cases = int(min(search.cases or math.inf, affordable))
    return min(generation_size(cases, workers), cases - tried) if cases > tried else 0


def _leader(candidates: list[Candidate]) -> Leader | None:
    if not (order := ranked(times := _times(candidates))):
        return None
    own = (one for one in candidates if one.case.config == order[0] and one.result.samples_us)
    median_us, case = min(
        ((quantile(sorted(one.result.samples_us), 0.5), one.case) for one in own), key=lambda one: one[0]
    )
    return Leader(case, median_us, len(times))
