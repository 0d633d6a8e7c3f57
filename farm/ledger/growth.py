"""Adds cases to a run that is submitted. Each is added once, however often it is asked for and by whomever."""

import itertools
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from farm.errors import BadInput
from farm.ledger import runs
from farm.ledger.connection import Ledger
from farm.ledger.submission import add_bundle
from farm.matrix.parameter_types import ParameterTypes
from farm.matrix.plan import Plan
from farm.records import FORMAT, Batch, Group, RunRecord, case_id, parsed

_BATCHES_AT_ONCE = 64


class Growth:
    """It remembers the run's cases, so that it reads each batch once.

    A step is added only if the run has no batch that this has not read. So after a lost reply, or another's step, it
    finds those cases there.
    """

    def __init__(self, ledger: Ledger, run_id: str) -> None:
        self._ledger, self._run_id = ledger, run_id
        self._case_ids: set[str] = set()
        self._types = ParameterTypes()
        self._batches_read = 0

    def add(self, plan: Plan) -> int:
        """Returns how many of the plan's cases were new. If it raises Unavailable, calling it again adds the rest."""
        run, added = self._catch_up(), 0
        plan.remove(self._case_ids)
        for bundle in plan.bundles.values() if plan.cases else ():
            add_bundle(self._ledger, run.id, bundle)
        while plan.cases:
            for batches in _steps(plan.batches()):
                is_added = self._append(run, plan, batches)
                expected, run = run.batches + len(batches), self._catch_up()
                added += is_added * sum(len(group.cases) for batch in batches for group in batch.groups)
                if not is_added or run.batches != expected:
                    break
            plan.remove(self._case_ids)
        return added

    def _catch_up(self) -> RunRecord:
        run = runs.read_as_planned(self._ledger, self._run_id)
        for batch in runs.read_planned(self._ledger, run, range(self._batches_read, run.batches)):
            for group in batch.groups:
                self._types.add(parsed(group.params))
                self._case_ids.update(case_id(run.suites[group.suite], group.params, case) for case in group.cases)
            self._batches_read += 1
        return run

    def _append(self, run: RunRecord, plan: Plan, batches: list[Batch]) -> bool:
        suites = run.suites + [suite for suite in dict.fromkeys(plan.suites) if suite not in run.suites]
        types = ParameterTypes(run.param_types)
        types.update(plan.parameter_types)
        types.update(self._types)
        plots, code_hashes = run.plots | plan.plots, plan.code_hashes | run.code_hashes
        changed = replace(run, suites=suites, param_types=types.columns(), plots=plots, code_hashes=code_hashes)

        def renumbered(group: Group) -> Group:
            return replace(group, suite=suites.index(plan.suites[group.suite]))

        return append(
            self._ledger, changed, [replace(one, groups=list(map(renumbered, one.groups))) for one in batches]
        )


def append(ledger: Ledger, run: RunRecord, batches: list[Batch]) -> bool:
    """Stores this record too. Returns False, having changed nothing, if the run has more batches than it says."""
    cases = run.cases + sum(len(group.cases) for batch in batches for group in batch.groups)
    record = msgspec.json.encode(replace(run, cases=cases, batches=run.batches + len(batches)))
    arguments: list[str | bytes] = []
    for batch in batches:
        arguments += [batch.target, msgspec.json.encode(batch)]
    outcome = ledger.call("grow", run.id, FORMAT, run.batches, record, cases, *arguments)
    if outcome == "cancelled":
        raise BadInput(f"run {run.id} is cancelled, so it takes no more cases; retry it first")
    if outcome == "older":
        raise BadInput(f"run {run.id} was submitted by an older farm, so it takes no more cases; submit a new run")
    return outcome == "grown"


def _steps(batches: Iterator[Batch]) -> Iterator[list[Batch]]:
    """The parts of a tuned point stay in one step, since their numbers must be consecutive."""
    while step := list(itertools.islice(batches, _BATCHES_AT_ONCE)):
        if part := step[-1].groups[0].part:
            step += itertools.islice(batches, len(part.sizes) - part.index - 1)
        yield step
