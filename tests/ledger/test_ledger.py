"""The ledger's rules, on a real Redis, with tests playing the workers."""

import time
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from farm.errors import Unavailable
from farm.ledger import keys, leases, roster, runs, submission, summaries
from farm.matrix.plan import Plan
from farm.records import Case, Environment, Measure, Result, Source, Suite, Worker
from farm.results.rows import read_rows
from farm_workers.service.fair_share import SLICE_S, FairShare
from sites import take_task

ENVIRONMENT = Environment("host", "worker", "0")


@pytest.fixture
def ledger(site):
    site.call("server", "start")
    return site.ledger()


def submit(ledger, groups):
    plan = Plan("test", "", [])
    rivals = (Case("a", "fwd"), Case("b", "fwd"))
    plan.add([Suite("op", "op", Source("module"), Measure())], (({"n": n}, rivals) for n in range(groups)))
    run = submission.write(ledger, plan)
    submission.start(ledger)
    return run


def let_time_pass(ledger):
    """Every lease runs out and every task is overdue, with no outage."""
    with ledger.redis() as client:
        for ref in client.zrange(keys.LEASES, 0, -1):
            client.zadd(keys.LEASES, {ref: 0})
        for queued in client.keys(keys.QUEUED.format("*")):
            client.zunionstore(queued, {queued: 0.5})
        client.set(keys.SWEPT, time.time())
    leases.sweep(ledger)


def unrecorded(lease):
    return [number for _, cases in lease.batch.numbered() for number, _ in cases if not lease.is_recorded(number)]


ACTIONS = ["lease", "lease", "record", "record", "fail", "vanish", "duplicate", "expire", "release", "cancel", "retry"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 9)), min_size=15, max_size=60))
def test_whatever_happens_each_case_ends_as_one_row(ledger, script):
    run, held, seen = submit(ledger, 4), [], []
    first_write = {}  # by batch, case and generation

    def lease(ref):
        if ref and (granted := leases.take_lease(ledger, ref, f"worker/{len(held)}", is_gpu=False)):
            held.append(granted)
            seen.append(ref)
            return granted

    def record(holder, case, status):
        stamp = f"{len(first_write)} by {holder.token}"
        holder.record(case, Result(status, detail=stamp), ENVIRONMENT)
        first_write.setdefault((int(holder.ref.rpartition("/")[2]), case, holder.generations.get(case, 0)), stamp)

    for action, pick in script:
        holder = held[-1 - pick % len(held)] if held else None
        with suppress(leases.LeaseLost):
            if action == "lease":
                lease(take_task(ledger))
            elif action in ("record", "fail") and holder:
                record(holder, pick % 2, "skipped" if action == "record" else "error")
            elif action == "vanish":
                take_task(ledger)
            elif action == "duplicate" and seen:
                lease(seen[pick % len(seen)])
            elif action == "expire":
                let_time_pass(ledger)
            elif action == "release" and holder:
                holder.release(finished=False)
            elif action in ("cancel", "retry"):
                getattr(runs, action)(ledger, run)
        assert runs.read_progress(ledger, run).counts == Counter(row["status"] for row in read_rows(ledger, run))

    if runs.read_progress(ledger, run).cancelled:
        runs.retry(ledger, run)
    let_time_pass(ledger)
    while ref := take_task(ledger):
        if granted := lease(ref):
            for case in unrecorded(granted):
                record(granted, case, "skipped")
            granted.release(finished=True)
    latest = {(batch, case): stamp for (batch, case, _), stamp in sorted(first_write.items())}
    assert [row["detail"] for row in read_rows(ledger, run)] == list(latest.values())
    assert len(latest) == 8
    assert runs.read_progress(ledger, run).pending == 0
    runs.remove(ledger, run)


def test_a_task_that_waits_its_turn_is_not_sent_again_and_one_that_vanished_is(ledger):
    submit(ledger, 1000)
    let_time_pass(ledger)
    first = take_task(ledger)
    assert take_task(ledger) is None
    let_time_pass(ledger)
    assert take_task(ledger) == first


def test_a_lease_can_be_asked_for_twice_but_only_by_its_holder(ledger):
    submit(ledger, 1)
    ref = take_task(ledger)
    assert leases.take_lease(ledger, ref, "a/1", False) == leases.take_lease(ledger, ref, "a/1", False) is not None
    assert leases.take_lease(ledger, ref, "b/1", False) is None


def test_after_an_outage_leases_are_extended_before_any_is_reaped(ledger):
    submit(ledger, 1)
    lease = leases.take_lease(ledger, take_task(ledger), "a/1", False)
    with ledger.redis() as client:
        client.zadd(keys.LEASES, {lease.ref: 0})
        client.set(keys.SWEPT, time.time() - 60)
    leases.sweep(ledger)
    leases.sweep(ledger)
    assert ledger.call("renew", lease.ref, lease.token)
    assert take_task(ledger) is None


def upset(ledger, how):
    with ledger.redis() as client:
        if how == "forgets the script":
            client.script_flush()
        elif how == "drops connections":
            client.client_kill_filter(_type="normal", skipme=True)


@pytest.mark.parametrize("how", ["nothing", "forgets the script", "drops connections"])
@pytest.mark.parametrize("before_case", [0, 1])
def test_results_that_were_not_waited_for_are_all_recorded(site, ledger, how, before_case):
    run = submit(ledger, 1)
    lease = leases.take_lease(ledger, take_task(ledger), "a/1", False)
    for case in (0, 1):
        lease.begin(case)
        if case == before_case:
            upset(site.ledger(), how)
        lease.post_result(case, Result("skipped", detail=str(case)), ENVIRONMENT)
    lease.release(finished=True)
    assert [row["detail"] for row in read_rows(ledger, run)] == ["0", "1"]


def test_a_batch_is_not_finished_while_a_result_is_refused(ledger):
    run = submit(ledger, 1)
    lease = leases.take_lease(ledger, take_task(ledger), "a/1", False)
    with ledger.redis() as client:
        client.config_set("maxmemory", 1)
        lease.post_result(0, Result("skipped"), ENVIRONMENT)
        with pytest.raises(Unavailable, match="out of memory"):
            lease.release(finished=True)
        client.config_set("maxmemory", 0)
    lease.confirm()
    assert [row["status"] for row in read_rows(ledger, run)] == ["skipped", "pending"]
    runs.cancel(ledger, run)
    lease.post_result(1, Result("skipped"), ENVIRONMENT)
    with pytest.raises(leases.LeaseLost):
        lease.confirm()


def test_a_case_does_not_begin_while_the_server_is_down(site, ledger):
    submit(ledger, 1)
    lease = leases.take_lease(ledger, take_task(ledger), "a/1", False)
    site.call("server", "stop")
    with pytest.raises(Unavailable):
        lease.begin(0)


def test_once_a_batch_has_cost_a_worker_a_case_begins_only_when_that_is_noted(ledger):
    submit(ledger, 1)
    ref = take_task(ledger)
    first = leases.take_lease(ledger, ref, "a/1", False)
    first.begin(0)
    first.confirm()
    leases.abandon(ledger, "a")
    leases.sweep(ledger)
    second = leases.take_lease(ledger, take_task(ledger), "b/1", False)
    with ledger.redis() as client:
        client.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match="out of memory"):
            second.begin(1)


def test_a_cpu_leaves_cases_alone_while_there_is_a_gpu_worker(ledger):
    submit(ledger, 1)
    ref = take_task(ledger)
    roster.announce(ledger, Worker("id", "gpu0", "host", 1, "GPU-1", "H100", "starting"))
    assert leases.take_lease(ledger, ref, "cpu/1", is_gpu=False) is None
    with ledger.redis() as client:  # nor does an outage, in which it could not announce itself, change that
        client.zadd(keys.GPUS_ALIVE, {"id": 0})
        client.set(keys.SWEPT, 0)
    leases.sweep(ledger)
    assert leases.take_lease(ledger, ref, "cpu/1", is_gpu=False) is None
    roster.leave(ledger, "id")
    assert leases.take_lease(ledger, ref, "cpu/1", is_gpu=False) is not None


def test_a_run_that_a_gpu_began_waits_for_another(ledger):
    run = submit(ledger, 1)
    ref = take_task(ledger)
    leases.take_lease(ledger, ref, "gpu/1", is_gpu=True)
    let_time_pass(ledger)
    assert take_task(ledger) is None
    assert leases.take_lease(ledger, ref, "cpu/1", is_gpu=False) is None
    (target,) = summaries.read_one(ledger, run.id).targets
    assert "A GPU began this run" in roster.why_unserved(target, [Worker("id", "cpu0", "host", 1, "cpu", None, "idle")])
    assert leases.take_lease(ledger, ref, "gpu/2", is_gpu=True) is not None


def test_status_says_when_the_workers_are_too_old():
    assert "Upgrade farm" in roster.why_unserved("any", [Worker("id", "old", "host", 1, "cpu", None, "idle", format=0)])


def test_users_get_equal_time_however_long_their_cases_and_however_many_their_runs():
    turns, used = FairShare(), Counter()
    for user, seconds in [("slow", 7.0), ("slow", 7.0), ("quick", 0.1)] * 3000:
        if not turns.must_wait(user, {"slow", "quick"}):
            turns.charge(user, seconds)
            used[user] += seconds
    assert abs(used["slow"] - used["quick"]) <= 7 + SLICE_S
    assert not turns.must_wait("slow", set())


def test_the_time_left_counts_work_and_short_turns_but_no_long_wait(ledger):
    run = submit(ledger, 4)
    lease = leases.take_lease(ledger, take_task(ledger), "worker/0", is_gpu=False)
    first, second = unrecorded(lease)[:2]

    def left_after(seconds, step):
        with ledger.redis() as client:
            for field in ("started_at", "busy_at"):
                client.hincrbyfloat(keys.RUN.format(run.id), field, -seconds)
        step()
        return runs.read_progress(ledger, run).seconds_left

    lease.begin(first)
    assert left_after(5, lambda: ledger.call("renew", lease.ref, lease.token)) is None
    assert 7 * 10 <= left_after(5, lambda: lease.record(first, Result("ok"), ENVIRONMENT)) < 7 * 14
    assert 7 * 10 <= left_after(600, lambda: lease.begin(second)) < 7 * 14
