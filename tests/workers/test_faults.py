"""Workers, supervisors and servers that die, and users who change their minds."""

import os
import signal

import psutil
import pytest

from chaos import Job, run_chaos
from farm.ledger import keys, runs
from networks import Relays
from sites import naps, task_list, until, visits


@pytest.fixture
def site(site):
    site.copy("naps.py")
    return site


def statuses(rows):
    return [row["status"] for row in rows]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stuck_at_case_2(site, *flags):
    """A run of three cases whose second is running, and stays so until the file `hold-2` goes."""
    site.write("hold-2", "")
    site.farm("workers", "start", "--cpus", "1", *flags)
    run = site.submit(naps(3))
    until(lambda: len(visits(site)) == 2)
    return run, psutil.Process(site.workers()[0]["pid"]), visits(site)[1][1]


def test_chaos_loses_nothing_and_records_nothing_twice(tmp_path_factory, redis_program):
    faults = {"kill worker": 2, "kill redis": 1, "cut": 1, "freeze": 1}
    folder = tmp_path_factory.mktemp("c", numbered=True)
    jobs = [Job.of_naps(100, priority="low"), Job.of_naps(250, user="bob"), Job.of_naps(50, priority="high", after=0.3)]
    outcome = run_chaos(folder, redis_program, Relays(3), hosts=3, jobs=jobs, faults=faults, seed=1)
    assert (outcome.faults, outcome.statuses) == (faults, {"ok": 400})
    assert (outcome.lost, outcome.recorded_twice, outcome.workers_at_end) == (0, 0, 3)


def test_a_killed_worker_is_restarted_and_leaves_no_process(site):
    run, worker, measuring = stuck_at_case_2(site)
    worker.kill()
    until(lambda: is_gone(measuring))
    (site.folder / "hold-2").unlink()
    assert [(row["status"], row["attempts"]) for row in site.collect(run)] == [("ok", 1), ("ok", 2), ("ok", 1)]


def test_a_frozen_worker_is_replaced(site):
    run, worker, measuring = stuck_at_case_2(site)
    worker.suspend()
    (site.folder / "hold-2").unlink()
    assert statuses(site.collect(run, "--worker-timeout", "90")) == ["ok"] * 3
    assert is_gone(worker.pid) and is_gone(measuring)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_when_the_supervisor_ends_the_work_is_handed_back(site, how):
    run, worker, _ = stuck_at_case_2(site)
    worker.parent().send_signal(how)
    until(site.runs_only_the_server)
    with site.ledger().redis() as client:
        assert client.zcard(keys.LEASES) == 0
    assert site.workers() == []
    (site.folder / "hold-2").unlink()
    site.farm("workers", "start", "--cpus", "1")
    assert [(row["status"], row["attempts"]) for row in site.collect(run)] == [("ok", 1)] * 3


def test_a_case_that_kills_its_worker_three_times_is_crashed(site):
    site.farm("workers", "start", "--cpus", "1")
    run = site.submit(
        '[[bench]]\nbenchmark = "naps.py:nap"\nproviders = ["quick", "kills_worker", "sleep"]\naxes.case = 1'
    )
    assert [(row["status"], row["attempts"]) for row in site.collect(run)] == [("ok", 1), ("crashed", 3), ("ok", 1)]


def test_the_supervisor_restarts_a_killed_server_and_the_case_runs_once(site):
    run, _, _ = stuck_at_case_2(site)
    pid_file = site.home / "server" / "redis.pid"
    before = pid_file.read_text()
    psutil.Process(int(before)).kill()
    until(lambda: pid_file.read_text() not in ("", before))
    (site.folder / "hold-2").unlink()
    assert statuses(site.collect(run)) == ["ok"] * 3
    assert [case for case, _ in visits(site)] == [1, 2, 3]
    assert not [log for log in site.home.glob("logs/*.log") if "DUMP STATE" in log.read_text()]


def test_cancel_retry_and_rm(site):
    site.write("fail-1", "")
    run, _, measuring = stuck_at_case_2(site)
    assert "is running" in site.call("rm", run, expect=2).stderr
    site.call("cancel")
    until(lambda: is_gone(measuring))
    assert statuses(site.collect(run)) == ["error", "cancelled", "cancelled"]
    for name in ("fail-1", "hold-2"):
        (site.folder / name).unlink()
    assert "Queued 3 cases" in site.call("retry", run).stderr
    assert statuses(site.collect(run)) == ["ok"] * 3
    assert site.status(run)["counts"] == {"ok": 3}
    assert "Queued 0 cases" in site.call("retry", run).stderr
    site.call("rm", run)
    with site.ledger().redis() as client:
        assert client.keys(f"*{run}*") == []


def test_ctrl_c_writes_what_is_done_and_leaves_nothing_running(site):
    site.write("hold-2", "")
    site.write("m.toml", naps(3))
    running = site.spawn("run", "m.toml", "--cpus", "1", "-o", "out.parquet")
    until(lambda: len(visits(site)) == 2)
    running.send_signal(signal.SIGINT)
    assert running.wait(60) == 130
    assert statuses(site.rows("out.parquet")) == ["ok", "cancelled", "cancelled"]
    assert site.processes() == []


def test_workers_can_exit_when_idle_but_not_while_they_start(site):
    run = site.submit(naps(3, seconds=0.3))
    site.write(
        "slow/sitecustomize.py", "import sys, time\ntime.sleep(3 * ('farm_workers.service.worker' in sys.orig_argv))\n"
    )
    slow = {"PYTHONPATH": os.pathsep.join(filter(None, [str(site.folder / "slow"), site.env.get("PYTHONPATH")]))}
    done = site.farm("workers", "start", "--cpus", "1", "--foreground", "--exit-when-idle", "1", env=slow)
    assert "no work for 1 s" in done.stderr
    assert site.status(run)["counts"] == {"ok": 3}


def test_a_small_run_passes_a_large_one(site):
    site.farm("workers", "start", "--cpus", "1")
    large = site.submit(naps(20_000, seconds=0.01))
    assert statuses(site.collect(site.submit(naps(3)))) == ["ok"] * 3
    assert 0 < site.status(large)["counts"]["ok"] < 2000


def test_a_server_out_of_memory_refuses_a_run_and_keeps_the_others(site):
    run, _, _ = stuck_at_case_2(site)
    ledger = site.ledger()
    with ledger.redis() as client:
        client.config_set("maxmemory", client.info("memory")["used_memory"] + 2**20)
        site.write("large.toml", naps(200_000))
        assert "out of memory" in site.farm("submit", "large.toml", expect=3).stderr
        assert runs.run_ids(ledger) == [run]
        assert all(run.encode() in key for key in client.keys("farm:run:*"))
        client.config_set("maxmemory", 1)
        (site.folder / "hold-2").unlink()
        assert "out of memory" in until(lambda: site.status(run)["obstacles"])[0]
        assert statuses(site.collect(run, "--no-wait")) == ["ok", "pending", "pending"]
        client.config_set("maxmemory", 0)
    assert statuses(site.collect(run)) == ["ok"] * 3


def test_a_worker_that_is_stopped_while_its_last_result_is_refused_hands_the_batch_back(site):
    site.write("hold", "")
    site.farm("workers", "start", "--cpus", "1")
    site.submit(naps(1))
    until(lambda: visits(site))
    with site.ledger().redis() as client:
        client.config_set("maxmemory", 1)
        (site.folder / "hold").unlink()
        until(lambda: site.workers()[0]["state"] == "blocked")
        site.call("workers", "stop")
        assert not client.hgetall(keys.HOLDERS)


def test_a_file_that_cannot_be_written_whole_leaves_the_earlier_one(site):
    run = site.submit(naps(3000))
    earlier = site.write("out.parquet", "earlier")
    refused = site.farm("collect", "out.parquet", "--no-wait", prefix=("prlimit", "--fsize=8000"), expect=2)
    assert "cannot write out.parquet: File too large" in refused.stderr
    assert earlier.read_text() == "earlier"
    assert not list(site.folder.glob(".*"))
    assert len(site.collect(run, "--no-wait")) == 3000


def test_a_home_that_cannot_be_made_is_a_clear_error(site):
    refused = site.farm("server", "start", env={"FARM_HOME": str(site.write("file", "") / "home")}, expect=3)
    assert "Set FARM_HOME to a writable folder" in refused.stderr


def test_a_run_of_a_newer_format_is_refused(site):
    run = site.submit(naps(1))
    with site.ledger().redis() as client:
        client.hset(keys.RUN.format(run), "format", 99)
        client.hset(keys.FORMATS, 99, run)
        client.delete(task_list("cpu"), *client.keys("farm:schedule:*"))  # it would be in that format's
    site.farm("workers", "start", "--cpus", "1")
    until(lambda: f"refusing run {run}: it has format 99" in site.call("workers", "logs").stdout)
    assert "Upgrade farm" in site.call("collect", "out.parquet", expect=2).stderr
    assert visits(site) == []
