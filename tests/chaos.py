"""Runs cases through real workers on several hosts while it kills, cuts and freezes them."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import psutil

from farm.errors import Unavailable
from farm.ledger import keys, roster, runs
from farm.records import ENDED
from sites import Site, naps, until, visits

OUTLASTS_A_LEASE_S = 13


@dataclass(frozen=True)
class Job:
    """A run, which is submitted `after` that share of all cases is done."""

    file: str
    text: str
    cases: int
    user: str = "alice"
    priority: str = "normal"
    after: float = 0.0

    @classmethod
    def of_naps(cls, cases, **terms):
        return cls("naps.toml", naps(cases, 0.002), cases, **terms)


@dataclass
class Outcome:
    faults: Counter
    statuses: Counter
    lost: int
    recorded_twice: int
    started_again: int
    workers_at_end: int


def run_chaos(folder, redis_program, network, hosts, jobs, faults, seed):
    """`faults` counts "kill worker", "kill redis", "cut" and "freeze"."""
    chance = random.Random(seed)
    schedule = list(Counter(faults).elements())
    chance.shuffle(schedule)
    with ExitStack() as stack:
        stack.callback(network.close)
        submitter, *sites = (Site(folder / f"host{number}", redis_program) for number in range(hosts + 1))
        for site in (submitter, *sites):
            stack.callback(site.close)

        def start_server():
            return submitter.farm("server", "start", "--bind", network.bind, prefix=network.server_prefix).stdout

        url = start_server().split()[0].removeprefix("FARM_URL=")
        for host, site in enumerate(sites):
            site.env["FARM_URL"] = url.replace(network.bind, network.address(host))
            site.farm("workers", "start", "--cpus", "1", prefix=network.prefix(host, str(folder / "host0")))
        submitter.copy("naps.py")
        submitter.copy("searchable.py")
        ledger, cases = submitter.ledger(), sum(job.cases for job in jobs)
        unsubmitted, submitted = sorted(jobs, key=lambda job: job.after), []
        healing = {}  # by host: when, and how

        def done():
            for host, (due, heal) in list(healing.items()):
                if time.monotonic() > due:
                    heal()
                    del healing[host]
            count = sum(runs.read_progress(ledger, run).done for _, run in submitted)
            while unsubmitted and unsubmitted[0].after * cases <= count:
                job = unsubmitted.pop(0)
                path = submitter.write(job.file, job.text)
                queued = submitter.call("submit", path, "--priority", job.priority, env={"FARM_USER": job.user})
                submitted.append((job, runs.read_run(ledger, queued.stdout.strip())))
            return count

        def has_ended():
            done()
            return not (unsubmitted or healing or any(runs.read_progress(ledger, run).pending for _, run in submitted))

        def busy_hosts():
            busy = {worker.pid for worker in roster.live_workers(ledger) if worker.state == "busy"}
            found = [(host, one) for host, site in enumerate(sites) for one in site.processes() if one.pid in busy]
            done()
            return [(host, worker) for host, worker in found if host not in healing]

        done_to = Counter()
        for number, fault in enumerate(schedule, 1):
            until(lambda number=number: done() >= 0.7 * cases * number / len(schedule), 300)
            host, worker = chance.choice(until(busy_hosts))
            due = time.monotonic() + OUTLASTS_A_LEASE_S
            if fault == "kill worker":
                worker.kill()
            elif fault == "freeze":
                worker.send_signal(signal.SIGSTOP)
                healing[host] = (due, worker.resume)
            elif fault == "cut":
                network.set_cut(host, True)
                healing[host] = (due, lambda host=host: network.set_cut(host, False))
            else:
                psutil.Process(int((submitter.home / "server" / "redis.pid").read_text())).kill()
                time.sleep(chance.uniform(0.5, 6))
                start_server()
            done_to[fault] += 1
        until(has_ended, 600)
        with suppress(AssertionError, Unavailable):
            until(lambda: len(roster.live_workers(ledger)) == hosts, 30)

        statuses, lost, twice = Counter(), 0, 0
        for job, run in submitted:
            rows = submitter.collect(run.id)
            finished = len({row["case_id"] for row in rows if row["status"] != "pending"})
            statuses.update(row["status"] for row in rows)
            lost += job.cases - finished
            twice += max(len(rows), _stored_rows(ledger, run), runs.read_progress(ledger, run).done) - finished
        napped = sum(job.cases for job in jobs if job.file == "naps.toml")
        return Outcome(
            faults=done_to,
            statuses=statuses,
            lost=lost,
            recorded_twice=twice,
            started_again=sum(len(visits(site)) for site in sites) - napped,
            workers_at_end=len(roster.live_workers(ledger)),
        )


def _stored_rows(ledger, run):
    """Every result that Redis holds, but for a script's end and those that a final has replaced."""
    with ledger.redis() as client:
        stored = sum(client.hlen(key) for key in client.scan_iter(keys.RESULTS.format(run.id, "*")))
    for batch in runs.read_batches(ledger, runs.read_run(ledger, run.id)):
        stored -= sum(batch.generations.values()) + sum(result.status == ENDED for result in batch.results.values())
    return stored
