"""Redis's load under 256 simulated workers, and from that, how many GPUs one server can feed.

python benchmarks/fleet.py [--workers N] [--case-seconds S]

A simulated worker is a worker's own batch runner and heartbeat, on the real ledger, with a kombu consumer on the real
queue and Celery's events. In place of measuring a case, it sleeps and makes up a result of 30 samples.
"""

import argparse
import multiprocessing
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from kombu import Queue

from farm import routing
from farm.execution.attempt import Attempt
from farm.execution.group_runner import Starting
from farm.host.gpus import Gpu
from farm.launcher import Slot
from farm.ledger import keys, roster, runs, submission, summaries
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm.matrix.plan import Plan
from farm.records import Case, Environment, Kernel, Measure, Result, Source, Suite
from farm_workers.service import batches
from farm_workers.service.celery_app import make_app
from farm_workers.service.heartbeat import Heartbeat
from farm_workers.service.measurer import Measured
from farm_workers.service.state import WorkerState
from scratch_site import free_port, scratch_site, until

CARD = "NVIDIA H100 80GB HBM3"
WORKERS_ON_A_HOST, USERS = 32, 8
WATCHED_S = 20
HEADROOM = 0.5  # the share of a core that Redis may use
NO_POOL = SimpleNamespace(unload=lambda: None, mark_used=lambda: None, end_if_idle=lambda: None)

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=256)
parser.add_argument("--case-seconds", type=float, default=1.0, help="short ones need more cores for the workers")
options = parser.parse_args()


class Sleeper:
    def __init__(self, ledger: Ledger, state: WorkerState, pool: object) -> None:
        self._environment = Environment("host", state.slot.name, "0", CARD, f"GPU-{state.slot.id}")
        self.sources, self.searcher = SimpleNamespace(are_ready=lambda *_, **__: True), None

    def measure(self, run: str, suite: Suite, group: object, attempts: list[Attempt], *_: Any, **__: Any) -> Iterator:
        for attempt in attempts:
            yield Starting(attempt, is_proven=False)
            time.sleep(options.case_seconds * random.uniform(0.5, 1.5))
            samples = tuple(round(random.gauss(25, 0.2), 3) for _ in range(30))
            result = Result("ok", samples_us=samples, kernels=(Kernel("layer_norm", 25.0, 1),), started_at=time.time())
            yield Measured(attempt, result, self._environment, {})


def simulate_worker(address: Address, number: int) -> None:
    state = WorkerState(Slot(f"{number:016x}", f"simulated-gpu{number}", Gpu(0, f"GPU-{number}", CARD), -1))
    ledger, routes, app = Ledger(address), routing.routes_of(CARD), make_app(address)
    runner, state.activity = batches.BatchRunner(ledger, state, NO_POOL, routes), "idle"
    events = app.events.Dispatcher(app.connection_for_write(), state.slot.name, buffer_group=["task"])

    def run_task(body: Any, message: Any) -> None:
        events.send("task-received", uuid=message.headers["id"], args=message.headers["argsrepr"])
        events.send("task-started", uuid=message.headers["id"])
        runner.run_batch(*body[0])
        events.send("task-succeeded", uuid=message.headers["id"])

    def send_events() -> None:
        while not state.stopping.wait(2):
            events.send("worker-heartbeat", freq=2, loadavg=os.getloadavg())
            events.flush()

    time.sleep(random.uniform(0, 2))
    for target in (Heartbeat(ledger, state, NO_POOL, os.open(os.devnull, os.O_WRONLY)).beat, send_events):
        threading.Thread(target=target).start()
    connection = app.connection_for_read()
    with connection.Consumer([Queue(keys.queue(route)) for route in routes], callbacks=[run_task], no_ack=True):
        while True:
            with suppress(TimeoutError):
                connection.drain_events()


def simulate_host(address: Address, numbers: range) -> None:
    batches.Measurer = Sleeper
    for number in numbers:
        threading.Thread(target=simulate_worker, args=(address, number)).start()
    threading.Event().wait()


def submit(ledger: Ledger, count: int, cases: int) -> None:
    plan = Plan("simulated", "", [])
    plan.add([Suite("op", "op", Source("module"), Measure())], (({"n": n}, (Case("a", "fwd"),)) for n in range(cases)))
    for number in range(count):
        os.environ["FARM_USER"] = f"user{number % min(count, USERS)}"
        submission.write(ledger, plan)
    submission.start(ledger)


def watch(ledger: Ledger, name: str) -> tuple[float, float]:
    """Returns the share of a core that Redis used, and the cases that ended each second."""

    def done() -> int:
        return sum(run.progress.done for run in summaries.read_all(ledger, print))

    def reading(read: Callable[[], Any]) -> tuple[float, Any]:
        return time.monotonic(), read()

    time.sleep(5)
    with ledger.redis() as client:
        first_count, (started, before) = reading(done), reading(client.info)
        client.slowlog_reset()
        time.sleep(WATCHED_S)
        longest = max((entry["duration"] for entry in client.slowlog_get(-1)), default=0) / 1e3
        (ended, after), last_count = reading(client.info), reading(done)
    rates = {
        field: (after[field] - before[field]) / (ended - started)
        for field in ("used_cpu_sys", "used_cpu_user", "total_net_input_bytes", "total_net_output_bytes")
    }
    load = rates["used_cpu_sys"] + rates["used_cpu_user"]
    pace = (last_count[1] - first_count[1]) / (last_count[0] - first_count[0])
    traffic = (rates["total_net_input_bytes"] + rates["total_net_output_bytes"]) / 1e6
    busy = pace * options.case_seconds / options.workers
    print(
        f"{name}: {pace:.0f} cases a second, with the cards {busy:.0%} busy. Redis uses {load:.1%} of a core, "
        f"{after['connected_clients']} connections and {traffic:.2f} MB/s. The longest call took {longest:.1f} ms.",
        flush=True,
    )
    return load, pace


def end_runs(ledger: Ledger) -> None:
    for run in (runs.read_run(ledger, run_id) for run_id in runs.run_ids(ledger)):
        runs.cancel(ledger, run)
        stored = sum(len(batch.results) for batch in runs.read_batches(ledger, run))
        assert stored == runs.read_progress(ledger, run).done
        runs.remove(ledger, run)


with scratch_site() as site:
    joining = site.farm("server", "start", "--bind", f"127.0.0.1:{free_port()}").stdout
    address = Address(joining.split()[0].removeprefix("FARM_URL="))
    numbers = range(options.workers)
    hosts = [
        multiprocessing.get_context("fork").Process(
            target=simulate_host, args=(address, numbers[first : first + WORKERS_ON_A_HOST]), daemon=True
        )
        for first in numbers[::WORKERS_ON_A_HOST]
    ]
    for host in hosts:
        host.start()
    ledger = Ledger(address)
    with ledger.redis() as redis:
        redis.config_set("slowlog-log-slower-than", 200, "slowlog-max-len", 100_000)
    until(lambda: len(roster.live_workers(ledger)) == options.workers, 300)
    idle, _ = watch(ledger, f"{options.workers} idle workers")
    enough = int(options.workers * 3 * WATCHED_S / options.case_seconds)
    costs = {}
    for name, count, cases in (("One large run", 1, 20 * enough), ("Runs of one case", enough, 1)):
        submit(ledger, count, cases)
        load, pace = watch(ledger, name)
        costs[name] = (load - idle) / pace
        end_runs(ledger)
    for host in hosts:
        host.kill()

print(f"\nOf Redis's time, a worker costs {idle / options.workers * 1e6:.0f} µs a second.")
for name, cost in costs.items():
    fed = (f"{HEADROOM / (idle / options.workers + cost / each):,.0f} at {each:g} s a case" for each in (0.03, 0.3, 3))
    print(f"{name}: a case costs {cost * 1e6:.0f} µs. GPUs that {HEADROOM:.0%} of a core feeds: {', '.join(fed)}.")
