"""A search's generations on a real Redis, with tests playing workers that die, are late, or are cut off."""

import json
import random
from collections import Counter

import msgspec
import pytest

from farm.errors import BadInput
from farm.ledger import leases, runs, submission
from farm.ledger.cursor import Cursor
from farm.ledger.leases import Entry
from farm.matrix.plan import Plan
from farm.matrix.spaces import Dimension, Spaces
from farm.parameters import Parameter
from farm.records import Case, Environment, Measure, Result, Search, Source, Suite, canonical_json
from farm.results.rows import read_rows
from farm_workers.service.searching import Searcher
from sites import take_task

ENVIRONMENT = Environment("host", "worker", "0")
SPACES = Spaces({"b": [Dimension([Parameter("k")], [[k] for k in range(60)])]})


def submit(ledger, spaces=SPACES):
    """Two tables search one point, and so compete for its configs."""
    plan = Plan("test", "", [])
    for seed, points in enumerate([(1, 2), (2,)]):
        search = Search(cases=12, spaces=msgspec.json.encode(spaces).decode())
        suite = Suite("op", "op", Source("module"), Measure(seed=seed), baseline="a", search=search)
        cases = (Case("a", "fwd"), *(Case("b", "fwd", canonical_json({"k": k})) for k in range(seed, 8, 2)))
        plan.add([suite], (({"n": n}, cases) for n in points))
    run = submission.write(ledger, plan)
    submission.start(ledger)
    return run


def take_batch(ledger, run, searcher, rng):
    """Returns how many finals were due, or None if there is no work."""
    leases.sweep(ledger)
    if not (ref := take_task(ledger)):
        return None
    if not (lease := leases.take_lease(ledger, ref, "worker/0", is_gpu=False)):
        return 0
    (group,), finals = lease.batch.groups, 0
    for number, case in enumerate(group.cases):
        result = Result("ok", checked=True, samples_us=(abs(json.loads(case.config).get("k", 0) - 40) + 1.0,))
        if not lease.is_recorded(number) and not lease.record(number, result, ENVIRONMENT, group.part):
            last = Entry(lease.number, number, 0, None, result, ENVIRONMENT)
            for _ in range(rng.choice([1, 2])):  # as after a lost reply
                has_ended = searcher.advance(run.id, group, last)
            if rng.random() < 0.3:  # it dies between adding a generation and recording
                lease.release(finished=False)
                return 0
            lease.record_final([last])
            finals += bool(has_ended)
    lease.release(finished=True)
    return finals


@pytest.mark.parametrize("seed", [0, 1])
def test_no_case_is_planned_twice_and_the_run_ends_only_after_each_final(site, seed):
    site.call("server", "start")
    ledger, rng = site.ledger(), random.Random(seed)
    run, searchers = submit(ledger), [Searcher(ledger), Searcher(ledger)]
    cursor, given, finals, is_cancelled = Cursor(ledger, run), [], 0, False
    while (due := take_batch(ledger, run, rng.choice(searchers), rng)) is not None:
        finals += due
        progress = runs.read_progress(ledger, run)
        assert progress.pending or finals >= 3
        given += [len(point.results) for point in cursor.read(progress)]
        if progress.batches > 5 and not is_cancelled:
            runs.cancel(ledger, run)
            is_cancelled = runs.retry(ledger, run)
    rows = list(read_rows(ledger, runs.read_run(ledger, run.id)))
    assert sorted(given) == [12, 13, 13]
    assert len({row["case_id"] for row in rows}) == len(rows) == runs.read_progress(ledger, run).counts["ok"]
    assert Counter(row["param_n"] for row in rows) == {1: 13, 2: 25}


def test_a_space_that_the_worker_cannot_read_is_not_taken_for_a_cancelled_run(site):
    site.call("server", "start")
    run = submit(ledger := site.ledger(), msgspec.structs.replace(SPACES, where="from_a_newer_farm > 1"))
    with pytest.raises(Exception, match="cannot read the submitter's space") as raised:
        take_batch(ledger, run, Searcher(ledger), random.Random(0))
    assert not isinstance(raised.value, BadInput)
