"""What each operation costs while 10,000 small runs wait, and the longest that any call holds Redis meanwhile.

python benchmarks/backlog.py [--runs N]
"""

import argparse
import os
import resource
import statistics
import time
from collections.abc import Callable

import farm
from farm.ledger import leases, runs, submission
from farm.ledger.connection import Ledger
from farm.matrix.plan import Plan
from farm.matrix.request import Request
from farm.records import Case, Environment, Result
from scratch_site import naps, scratch_site, take_task, until

USERS = 5
HUGE_CASES = 1_000_000


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def redis_seconds(ledger: Ledger) -> float:
    with ledger.redis() as client:
        used = client.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def report(ledger: Ledger, name: str, action: Callable[[], object], times: int = 1) -> None:
    with ledger.redis() as client:
        client.slowlog_reset()
        figures = []
        for _ in range(times):
            before = time.perf_counter(), cpu_seconds(), redis_seconds(ledger)
            action()
            after = time.perf_counter(), cpu_seconds(), redis_seconds(ledger)
            figures.append([end - start for start, end in zip(before, after, strict=True)])
        longest = max((entry["duration"] for entry in client.slowlog_get(-1)), default=0)
    wall, own, server = map(statistics.median, zip(*figures, strict=True))
    held = f"{longest / 1e3:.1f}" if longest else "< 1"
    print(f"{name:<44}{wall:9.3f}{own:9.3f}{server:9.3f}{held:>9}", flush=True)


def queue_copies(ledger: Ledger, plan: Plan, count: int) -> None:
    for number in range(count):
        os.environ["FARM_USER"] = f"user{number % USERS}"
        submission.write(ledger, plan, "normal" if number % 3 else "low")
        submission.start(ledger)
    os.environ["FARM_USER"] = "user0"


def record_in_every_batch(ledger: Ledger) -> None:
    while ref := take_task(ledger, priorities=["high"]):
        lease = leases.take_lease(ledger, ref, "benchmark/0", is_gpu=False)
        assert lease
        lease.record(0, Result("skipped"), Environment("host", "worker", "0"))
        lease.release(finished=True)


parser = argparse.ArgumentParser()
parser.add_argument("--runs", type=int, default=10_000)
count = parser.parse_args().runs
with scratch_site() as site:
    site.farm("server", "start")
    ledger, matrix = site.ledger(), site.write("m.toml", naps(3))
    with ledger.redis() as redis:
        redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)
    with farm.Client(ledger.address.url) as client:
        os.environ["FARM_USER"] = "first"
        first = client.submit(matrix)
        small = client.server.plan(Request(matrix))
        print(f"{'':<44}{'Seconds':>9}{'CPU':>9}{'Redis CPU':>10}{'Held, ms':>9}")
        report(ledger, "client.submit, with no run waiting", lambda: client.submit(matrix), 9)
        report(ledger, "farm status, with 10 runs", lambda: site.farm("status"), 5)
        report(ledger, f"queueing {count:,} runs", lambda: queue_copies(ledger, small, count))
        report(ledger, "client.submit", lambda: client.submit(matrix), 9)
        for command in (["status"], ["status", "--json"], ["status", first.id], ["top", "--once"]):
            name = " ".join(["farm", *command]).replace(first.id, "RUN")
            report(ledger, name, lambda command=command: site.farm(*command), 5)
        report(ledger, "client.runs()", client.runs, 5)
        report(ledger, "finding the oldest run, as a user's latest", lambda: runs.find_run(ledger, None, "first"), 5)
        report(ledger, "a sweep", lambda: leases.sweep(ledger), 99)
        report(ledger, "a worker's look at its rivals", lambda: leases.rivals(ledger, first.id, ["cpu"]), 99)

        huge = Plan("huge", "", [])
        huge.add(small.suites, (({"case": case}, (Case("sleep", "fwd"),)) for case in range(HUGE_CASES)))
        report(ledger, f"writing a run of {HUGE_CASES:,} cases", lambda: submission.write(ledger, huge, "high"))
        huge_run = client.get_run()
        submission.start(ledger)
        report(ledger, "leasing each of its batches", lambda: record_in_every_batch(ledger))
        report(ledger, "retrying it", huge_run.retry)
        report(ledger, "cancelling it", huge_run.cancel)
        report(ledger, "removing it", huge_run.remove)

        site.farm("workers", "start", "--cpus", "2")
        report(ledger, "two workers for 10 s", lambda: time.sleep(10))
        report(ledger, "a high run, from submit to its rows", lambda: client.submit(matrix, priority="high").wait(), 9)
        os.environ["FARM_USER"] = "newcomer"
        report(ledger, "a newcomer's run, from submit to its rows", lambda: client.submit(matrix).wait(), 9)
        site.farm("workers", "stop")
        report(ledger, "cancelling every run", lambda: [run.cancel(force=True) for run in client.runs()])
        report(ledger, "farm rm --older-than 0s --force", lambda: site.farm("rm", "--older-than", "0s", "--force"))
        until(lambda: not client.runs())
