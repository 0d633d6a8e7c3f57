"""Who goes next, and what that costs, on a real Redis with tests playing the workers."""

import json
import time
from collections import Counter

import pytest

import farm
from farm.errors import BadInput
from farm.ledger import keys, leases, roster, runs, submission
from farm.matrix.plan import Plan
from farm.records import Case, Environment, Measure, Result, Source, Suite, Worker
from sites import take_task

ENVIRONMENT = Environment("host", "worker", "0")


@pytest.fixture
def ledger(site):
    site.call("server", "start")
    return site.ledger()


@pytest.fixture
def submit(ledger, monkeypatch):
    def submit(user, groups=1, priority="normal", gpu_model=None):
        monkeypatch.setenv("FARM_USER", user)
        plan, suite = Plan("test", "", []), Suite("op", "op", Source("module"), Measure(), gpu_model)
        plan.add([suite], (({"n": n}, (Case("a", "fwd"),)) for n in range(groups)))
        run = submission.write(ledger, plan, priority)
        submission.start(ledger)
        return run

    return submit


def work(ledger, batches=10**9, route="cpu", status="skipped"):
    """Returns the run of each batch that it finished."""
    order = []
    while len(order) < batches and (ref := take_task(ledger, route)):
        if lease := leases.take_lease(ledger, ref, "worker/0", is_gpu=route != "cpu"):
            for case in range(len(lease.batch.groups)):
                lease.record(case, Result(status, detail="as planted"), ENVIRONMENT)
            lease.release(finished=True)
            order.append(leases.run_of(ref))
    return order


def workers(ledger, count, gpu_name=None):
    for number in range(count):
        roster.announce(ledger, Worker(str(number), f"worker{number}", "host", 1, "device", gpu_name, "idle"))


@pytest.mark.parametrize(("route", "card"), [("cpu", None), ("gpu", "H100")])
def test_higher_goes_first_and_within_a_level_users_take_turns_and_so_do_their_runs(ledger, submit, route, card):
    workers(ledger, 1, card)
    low = submit("alice", 2, "low")
    many = [submit("alice").id for _ in range(20)]
    one, other, high = submit("bob", 3), submit("bob", 3), submit("carol", 3, "high")

    def rivals(run):
        found = leases.rivals(ledger, run.id, [route])
        return found.is_outranked or found.users

    assert (rivals(low), rivals(one), rivals(high)) == (True, True, set())
    assert work(ledger, 3, route) == [high.id] * 3
    assert (rivals(low), rivals(one)) == (True, {"alice", "bob"})
    assert not leases.rivals(ledger, low.id, ["a100"]).is_outranked
    order = work(ledger, route=route)
    assert [run for run in order if run in many] == many and order[-2:] == [low.id] * 2
    assert [run for run in order[:13] if run not in many] == [one.id, other.id] * 3


def test_waiting_runs_go_to_the_gpus_when_one_comes_and_back_when_it_leaves(ledger, submit):
    begun, *rest = [submit("alice", 2).id for _ in range(3)]
    workers(ledger, 1, "H100")
    leases.sweep(ledger)
    assert work(ledger) == [] and work(ledger, 1, "gpu") == [begun]
    roster.leave(ledger, "0")
    leases.sweep(ledger)
    assert Counter(work(ledger)) == dict.fromkeys(rest, 2)
    leases.sweep(ledger)
    assert work(ledger, route="gpu") == [begun]


def test_a_task_that_vanishes_is_sent_again_though_its_queue_never_empties(ledger, submit):
    workers(ledger, 48)
    run = submit("alice", 40)
    vanished = take_task(ledger)
    work(ledger, 10)
    with ledger.redis() as client:
        client.zadd(keys.QUEUED.format("3/cpu"), {vanished: 0}, xx=True)
    for _ in range(3):
        leases.sweep(ledger)
    assert Counter(iter(lambda: take_task(ledger), None))[vanished] == 1
    runs.remove(ledger, run)
    leases.sweep(ledger)
    with ledger.redis() as client:
        assert not client.exists(keys.LANES)


def test_no_operation_does_more_when_more_runs_wait(ledger, submit):
    def commands():
        with ledger.redis() as client:
            client.config_resetstat()
            run = submit("bob", 3)
            leases.rivals(ledger, run.id, ["cpu"])
            work(ledger, 2)
            runs.cancel(ledger, run)
            runs.retry(ledger, run)
            runs.remove(ledger, run)
            leases.sweep(ledger)
            return client.info("stats")["total_commands_processed"]

    for _ in range(20):
        submit("alice")
    with_few = commands()
    for _ in range(300):
        submit("alice")
    assert commands() < 1.2 * with_few
    assert runs.run_ids(ledger) == sorted(set(runs.run_ids(ledger)), key=runs.run_ids(ledger).index)
    assert len(runs.run_ids(ledger)) == 320


def test_a_removal_that_is_interrupted_is_finished_by_sweeps(ledger, submit):
    run = submit("alice", 3000)
    work(ledger)
    assert ledger.call("remove", run.id) and runs.run_ids(ledger) == []
    with ledger.redis() as client:
        assert client.keys(f"*{run.id}*")
        leases.sweep(ledger)
        assert not client.keys(f"*{run.id}*") and not client.exists(keys.REMOVING)


def test_a_full_server_still_cancels_and_removes(ledger, submit):
    run = submit("alice", 5)
    with ledger.redis() as client:
        client.config_set("maxmemory", 1)
        runs.cancel(ledger, run)
        assert runs.read_progress(ledger, run).counts == {"cancelled": 5}
        runs.remove(ledger, run)
        assert not client.keys(f"*{run.id}*")


def test_another_users_run_is_changed_only_by_force(site, ledger, submit):
    alices, bobs, bob = submit("alice", 2, "high").id, submit("bob").id, {"FARM_USER": "bob"}
    for command in (["cancel", alices], ["retry", alices], ["rm", bobs, alices]):
        assert "belongs to alice, and you are bob" in site.call(*command, env=bob, expect=2).stderr
    with farm.Client(ledger.address.url) as client:
        for change in (farm.Run.cancel, farm.Run.retry, farm.Run.remove):
            with pytest.raises(BadInput, match="force=True"):
                change(client.runs()[1])
        with pytest.raises(BadInput, match="Did you mean 'high'"):
            client.submit("missing.toml", priority="hihg")
    listed = json.loads(site.call("status", "--json").stdout)
    assert [(run["priority"], run["state"]) for run in listed] == [("normal", "queued"), ("high", "queued")]
    assert site.call("status").stdout.count("No worker is running") == 1
    assert "Cancelled 2" in site.call("cancel", alices, "--force", env=bob).stderr
    assert "Queued 2" in site.call("retry", alices, "--force", env=bob).stderr
    site.call("rm", alices, "--force", env=bob)
    assert runs.run_ids(ledger) == [bobs]


def test_rm_older_than_keeps_what_is_recent_pending_or_anothers(site, ledger, submit):
    old, recent, others = submit("alice").id, submit("alice").id, submit("bob").id
    work(ledger)
    pending, alice = submit("alice").id, {"FARM_USER": "alice"}
    with ledger.redis() as client:
        for run, days in {old: 31, recent: 29, others: 31, pending: 31}.items():
            client.hset(keys.RUN.format(run), "worked_at", time.time() - days * 86_400)
    for wrong in (
        [],
        ["--older-than", "30"],
        ["--older-than", "-1d"],
        ["--older-than", "6m"],
        ["--older-than", "30d", old],
    ):
        site.call("rm", *wrong, env=alice, expect=2)
    said = site.call("rm", "--older-than", "30d", env=alice).stderr
    assert "Removed 1 run." in said and "1 old run of other users" in said and "1 old run with pending" in said
    assert runs.run_ids(ledger) == [pending, others, recent]
    site.call("rm", "--older-than", "4.2w", "--force", env=alice)
    assert runs.run_ids(ledger) == [pending, recent]
