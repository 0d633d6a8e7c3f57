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
from sites import Site, naps, until, visits

OUTLASTS_A_LEASE_S = 13


@dataclass
class Outcome:
    faults: Counter
    statuses: Counter
    lost: int
    recorded_twice: int
    started_again: int
    workers_at_end: int


def run_chaos(folder, redis_program, network, hosts, cases, seconds, faults, seed):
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
        run_id = submitter.submit(naps(cases, seconds))
        ledger = submitter.ledger()
        run = runs.read_run(ledger, run_id)
        healing = {}  # by host: when, and how

        def done():
            for host, (due, heal) in list(healing.items()):
                if time.monotonic() > due:
                    heal()
                    del healing[host]
            return cases - runs.read_progress(ledger, run).pending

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
        until(lambda: done() >= cases and not healing, 600)
        with suppress(AssertionError, Unavailable):
            until(lambda: len(roster.live_workers(ledger)) == hosts, 30)

        rows = submitter.collect(run_id)
        with ledger.redis() as client:
            stored = sum(client.hlen(key) for key in client.scan_iter(keys.RESULTS.format(run_id, "*")))
            counted = int(client.hget(keys.RUN.format(run_id), "count:ok"))
        finished = {row["param_case"] for row in rows if row["status"] != "pending"}
        return Outcome(
            faults=done_to,
            statuses=Counter(row["status"] for row in rows),
            lost=len(set(range(1, cases + 1)) - finished),
            recorded_twice=max(len(rows), stored, counted) - len(finished),
            started_again=sum(len(visits(site)) for site in sites) - cases,
            workers_at_end=len(roster.live_workers(ledger)),
        )
