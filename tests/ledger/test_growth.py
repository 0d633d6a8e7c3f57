"""A run that grows, and the cursor that follows it, on a real Redis with tests playing the workers."""

from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from farm.errors import BadInput, Unavailable
from farm.ledger import keys, leases, runs, submission
from farm.ledger.connection import Unreachable
from farm.ledger.cursor import Cursor
from farm.ledger.growth import Growth
from farm.matrix.plan import Plan
from farm.records import Case, Environment, Measure, Result, Source, Suite, canonical_json
from farm.results.rows import read_rows
from sites import take_task

ENVIRONMENT = Environment("host", "worker", "0")


@pytest.fixture
def ledger(site):
    site.call("server", "start")
    return site.ledger()


def plan_of(points, name="op", configs=0):
    plan = Plan("test", "", [])
    cases = (Case("a", "fwd"), *(Case("b", "fwd", canonical_json({"k": k})) for k in range(configs)))
    plan.add([Suite(name, name, Source("module"), Measure(), baseline="a")], (({"n": n}, cases) for n in points))
    return plan


def submit(ledger, plan):
    run = submission.write(ledger, plan)
    submission.start(ledger)
    return run


def work(ledger, most=10**9, status="skipped"):
    """Records at most so many results."""
    while most > 0:
        leases.sweep(ledger)
        if not (ref := take_task(ledger)):
            return
        if lease := leases.take_lease(ledger, ref, "worker/0", is_gpu=False):
            left = [
                number for _, cases in lease.batch.numbered() for number, _ in cases if not lease.is_recorded(number)
            ]
            for number in left[:most]:
                lease.record(number, Result(status), ENVIRONMENT)
            lease.release(finished=len(left) <= most)
            most -= len(left)


def cases_of(run, points):
    return [
        (run.suites[one.group.suite].benchmark, one.group.params, case.config)
        for one in points
        for case, _ in one.results
    ]


class Faulty:
    """A ledger whose next change goes wrong in some way."""

    def __init__(self, ledger):
        self.redis, self._ledger, self.fault = ledger.redis, ledger, None

    def call(self, *arguments):
        fault, self.fault = self.fault, None
        if fault == "lost request":
            raise Unreachable("cut")
        if fault == "overtaken":
            Growth(self._ledger, arguments[1]).add(plan_of([0, 7]))
        reply = self._ledger.call(*arguments)
        if fault == "lost reply":
            raise Unreachable("cut")
        return reply


STEPS = st.one_of(
    st.tuples(
        st.sampled_from([None, "lost request", "lost reply", "overtaken"]),
        st.sets(st.integers(0, 9), min_size=1),
        st.sampled_from([("op", 0), ("other", 0), ("tuned", 3), ("tuned", 20)]),
    ),
    st.integers(1, 30),
    st.sampled_from(["read", "read", "fail", "retry"]),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.lists(STEPS, min_size=5, max_size=20))
def test_through_any_fault_each_case_is_added_once_and_followed_once(ledger, steps):
    run, faulty = submit(ledger, plan_of([0, 1])), Faulty(ledger)
    growth, cursor = Growth(faulty, run.id), Cursor(ledger, run)
    wanted, followed = {("op", canonical_json({"n": n}), "{}") for n in (0, 1)}, []
    for step in steps:
        if isinstance(step, tuple):
            faulty.fault, points, kind = step
            plan = plan_of(points, *kind)
            wanted |= {(kind[0], group.params, case.config) for group in plan.groups() for case in group.cases}
            with suppress(Unavailable):
                growth.add(plan)
            wanted |= {("op", '{"n":7}', "{}")} if step[0] == "overtaken" and not faulty.fault else set()
            faulty.fault = None
            growth.add(plan_of(points, *kind))
        elif step == "read":
            points = list(cursor.read(runs.read_progress(ledger, run)))
            assert all(result for point in points for _, result in point.results)
            followed += points
        elif step == "retry":
            runs.retry(ledger, run)
        else:
            work(ledger, *((2, "error") if step == "fail" else (step,)))
    work(ledger)
    progress, run = runs.read_progress(ledger, run), runs.read_run(ledger, run.id)
    followed += cursor.read(progress)
    assert cursor.has_given(progress)
    assert Counter(cases_of(run, followed)) == Counter(cases_of(run, runs.read_points(ledger, run))) == Counter(wanted)
    assert progress.done == run.cases == len(wanted)
    runs.remove(ledger, run)
    with ledger.redis() as client:
        assert not client.keys(f"*{run.id}*")


def test_following_reads_each_result_once_and_leaves_untouched_batches_alone(ledger, monkeypatch):
    run = submit(ledger, plan_of(range(3000)))
    decoded, decode = [], runs._decode_result
    monkeypatch.setattr(runs, "_decode_result", lambda record: decoded.append(0) or decode(record))
    cursor, count = Cursor(ledger, run), 0
    with ledger.redis() as client:
        for _ in range(30):
            work(ledger, 100)
            client.config_resetstat()
            count += len(list(cursor.read(runs.read_progress(ledger, run))))
            assert count == len(decoded) == runs.read_progress(ledger, run).done
            assert client.info("commandstats")["cmdstat_hlen"]["calls"] <= 128 < run.batches
    assert count == 3000


def test_a_large_step_keeps_a_points_parts_together_and_beside_their_baseline(ledger):
    run = submit(ledger, plan_of([0]))
    assert Growth(ledger, run.id).add(plan_of([0, 1], configs=1100)) == 2201
    run = runs.read_run(ledger, run.id)
    assert [
        (len(one.results), one.group.part and one.group.part.has_baseline) for one in runs.read_points(ledger, run)
    ] == [
        (1, None),
        (1100, True),
        (1101, True),
    ]


def test_a_parameters_column_widens_with_its_values(ledger):
    run = submit(ledger, plan_of([1]))
    for value, kind in ((2, "int"), (2.5, "float"), ("many", "json")):
        Growth(ledger, run.id).add(plan_of([value]))
        assert runs.read_run(ledger, run.id).param_types == {"n": kind}
    assert [row["param_n"] for row in read_rows(ledger, runs.read_run(ledger, run.id))] == ["1", "2", "2.5", '"many"']


def test_a_run_that_older_workers_may_take_does_not_grow(ledger):
    run = submit(ledger, plan_of([0]))
    with ledger.redis() as client:
        client.hset(keys.RUN.format(run.id), "format", 3)
        assert Growth(ledger, run.id).add(plan_of([2])) == 1
        client.hset(keys.RUN.format(run.id), "format", 2)
    with pytest.raises(BadInput, match="older farm"):
        Growth(ledger, run.id).add(plan_of([1]))
