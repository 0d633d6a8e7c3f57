"""Measures commits against each other. A trial is a run in which each is a variant, so they take turns on one card."""

import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from farm import routing
from farm.adapters.interface import Description
from farm.analysis.bisection.symptoms import Reading
from farm.analysis.regression.comparison import compare
from farm.analysis.regression.ratios import Limits
from farm.client.client import Client
from farm.client.run import Run
from farm.client.whole_run import NeededWorkers
from farm.errors import BadInput, Unavailable
from farm.ledger import submission
from farm.ledger.roster import live_workers
from farm.matrix.meanwhile import Meanwhile
from farm.matrix.plan import Plan
from farm.matrix.planning import plan_run
from farm.matrix.request import Request
from farm.matrix.text import Place
from farm.matrix.variants import WantedVariant
from farm.records import Case, Suite, case_id
from farm.sources.describe import CannotImportHere, Describer, Settings
from farm.sources.resolve import Code
from farm.sources.setups.once import Attempt

_GROUPS_WORTH_A_WORKER = 8  # fewer take less time than starting the commits' processes does


def short(commit: str) -> str:
    return commit[:12]


@dataclass(frozen=True)
class Trial:
    plan: Plan
    cases: dict[str, str]  # each row's case_id, with the one that its case has in a run without variants

    def code_of(self, commit: str) -> Hashable:
        """Commits with the same code need no measuring to be alike."""
        suites = {group.suite for group in self.plan.groups()}
        return frozenset(self.plan.suites[index].variant(short(commit)).source.bundle for index in suites)


@dataclass(frozen=True)
class Measured:
    trial: Trial
    table: pa.Table

    def reading(self, base: str, commit: str, limits: Limits) -> Reading:
        """Raises BadInput if nothing can be compared."""
        sides = (self.table.filter(pc.equal(self.table["variant"], short(one))) for one in (base, commit))
        changes = compare(next(sides), next(sides), limits).changes
        return {self.trial.cases[change.row["case_id"]]: change for change in changes}


class Trials:
    """It starts the workers that the farm lacks, and leaves no run on the server."""

    def __init__(self, client: Client, request: Request, cpus: int | None, worker_timeout: float) -> None:
        self.gpu_model: str | None = None  # for the tables that name none
        self._client, self._request, self._worker_timeout = client, request, worker_timeout
        self._workers = NeededWorkers(client, request.gpus, cpus)
        self._describer = client.server.on_close.enter_context(closing(_RememberingDescriber(client.notify)))

    def repository(self) -> Path:
        """That of the matrix's benchmarks."""
        plan = plan_run(self._request, self._client.notify, Meanwhile(self._workers.start_early), self._describer)
        if plan.suites[0].variants:
            raise BadInput(f"{self._request.matrix} has [[variant]] tables, and bisect makes its own of commits")
        if any(suite.search for suite in plan.suites):
            raise BadInput(f"{self._request.matrix} has a `search`, and bisect needs the same cases at every commit")
        named = {suite.source.repository for suite in plan.suites}
        if named == {None}:  # an installed benchmark is found in its repository once it is frozen
            named = {suite.variants[0].source.repository for suite in self._planned(["HEAD"], _quiet).suites}
        if len(tops := sorted(filter(None, named))) > 1:
            raise BadInput(f"the benchmarks of {self._request.matrix} are in several repositories: {', '.join(tops)}")
        return Path(tops[0])

    def chosen(self, commits: Sequence[str], prefixes: Collection[str]) -> set[str]:
        """The cases whose ids start so, in a plain run or in one with --against."""
        plan, found = self._planned(commits, _quiet), dict[str, set[str]]()
        for group in plan.groups():
            for case in group.cases:
                ids = [_id(plan.suites[group.suite], group.params, case, name) for name in ("", "base", "new")]
                for prefix in (prefix for prefix in prefixes if any(one.startswith(prefix) for one in ids)):
                    found.setdefault(prefix, set()).add(ids[0])
        for prefix in (prefix for prefix in prefixes if prefix not in found):
            raise BadInput(f"{self._request.matrix} has no case {prefix}. Give the --set options that its run had.")
        return set[str]().union(*found.values())

    def plan(
        self, commits: Sequence[str], cases: Collection[str] | None, notify: Callable[[str], None] | None = None
    ) -> Trial:
        """The first commit is the base. Raises BadInput if one cannot be frozen."""
        plan = self._planned(commits, notify or _quiet)
        given = list(plan.suites)
        plan.suites = [msgspec.structs.replace(one, gpu_model=one.gpu_model or self.gpu_model) for one in given]
        ids = {
            case_id(plan.suites[group.suite], group.params, case): _id(given[group.suite], group.params, case, "")
            for group in plan.groups()
            for case in group.cases
        }
        if cases is not None:
            plan.remove({own for own, plain in ids.items() if plain not in cases})
        return Trial(plan, ids)

    def measure(self, trials: Sequence[Trial], progress: bool = False) -> list[Measured]:
        """All at once, as far as there are workers."""
        server, runs = self._client.server, []
        with ExitStack() as tidying:
            for trial in trials:
                self._workers.start_for(trial.plan)
                runs.append(Run(server, submission.write(server.ledger, trial.plan), self._client))
                tidying.callback(_discard, runs[-1])
            submission.start(server.ledger)
            for run in runs:
                try:
                    run.wait(worker_timeout=self._worker_timeout, progress=progress, when_stuck=self._workers.take_over)
                except Unavailable as problem:
                    raise Unavailable(str(problem).partition("\nThe run is kept")[0]) from None
            return [Measured(trial, run.table(wait=False)) for trial, run in zip(trials, runs, strict=True)]

    def at_once(self, cases: int) -> int:
        """How many commits to try together. Many cases keep the workers busy with fewer."""
        target = routing.target_of(self.gpu_model)
        workers = sum(target in routing.routes_of(one.gpu_name) for one in live_workers(self._client.server.ledger))
        return max(1, min(workers, workers * _GROUPS_WORTH_A_WORKER // cases))

    def _planned(self, commits: Sequence[str], notify: Callable[[str], None]) -> Plan:
        variants = [WantedVariant(Place(Path(short(commit)), ""), short(commit), commit) for commit in commits]
        plan = plan_run(replace(self._request, variants=variants), notify, describer=self._describer)
        # A script that runs whole has no cases to choose among until it has run.
        whole = ((plan.suites[group.suite], group) for group in plan.groups() if plan.suites[group.suite].is_script)
        plan.remove({case_id(suite, group.params, case) for suite, group in whole for case in group.cases})
        if not plan.cases:
            raise BadInput(f"{self._request.matrix} has no perf_report plot, and bisect needs those or a matrix")
        return plan


class _RememberingDescriber(Describer):
    """Imports each code once, and one at a time, so that a single process has to import torch."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        super().__init__()
        self._notify = notify  # a trial is planned quietly, but its builds take a while
        self._lock, self._known = threading.Lock(), dict[Hashable, dict[str, Description] | CannotImportHere]()

    def describe(self, code: Code, settings: Settings = (), attempt: Attempt | None = None) -> dict[str, Description]:
        key = msgspec.structs.replace(code.source, git_commit=None)
        with self._lock:
            if key not in self._known:
                try:
                    self._known[key] = super().describe(
                        code, settings, attempt and replace(attempt, notify=self._notify)
                    )
                except CannotImportHere as problem:  # a build may take long to fail
                    self._known[key] = problem
            if isinstance(known := self._known[key], CannotImportHere):
                raise known
            return known


def _id(suite: Suite, params: str, case: Case, variant: str) -> str:
    return case_id(suite, params, msgspec.structs.replace(case, variant=variant))


def _discard(run: Run) -> None:
    with suppress(Unavailable):
        run.cancel()
        run.remove(force=True)


def _quiet(_: str) -> None:
    pass
