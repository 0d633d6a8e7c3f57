"""The live workers. One drops off the roster 10 s after it was last heard from."""

import re

import msgspec

from farm import routing
from farm.ledger import keys
from farm.ledger.connection import Ledger
from farm.records import FORMAT, Worker


def announce(ledger: Ledger, worker: Worker) -> None:
    ledger.call("announce", worker.id, msgspec.json.encode(worker), int(worker.gpu_name is not None))


def leave(ledger: Ledger, worker_id: str) -> None:
    ledger.call("leave", worker_id)


def live_workers(ledger: Ledger) -> list[Worker]:
    workers = [msgspec.json.decode(record, type=Worker) for record in ledger.call("workers").values()]
    return sorted(workers, key=lambda worker: re.sub(r"\d+", lambda digits: digits[0].zfill(8), worker.name))


def note_stop(ledger: Ledger) -> None:
    """Before the workers go, so that a waiting `farm run` does not start others in their place."""
    with ledger.redis() as client:
        client.incr(keys.STOPS)


def count_stops(ledger: Ledger) -> int:
    with ledger.redis() as client:
        return int(client.get(keys.STOPS) or 0)


def why_unserved(target: str, workers: list[Worker]) -> str | None:
    """Why no worker can take a target's cases, and what to do about it; None if one can."""
    route = target
    if target == routing.ANY:
        route = routing.ANY_GPU if any(worker.gpu_name for worker in workers) else routing.CPU
    suited = [worker for worker in workers if route in routing.routes_of(worker.gpu_name)]
    if not suited:
        start = "farm workers start --cpus 1" if target == routing.CPU else "farm workers start"
        if not workers:
            return f"No worker is running. Start one with `{start}`."
        if target == routing.ANY_GPU:
            return f"A GPU began this run, so it waits for another. Run `{start}` on a host that has one."
        present = ", ".join(dict.fromkeys(worker.gpu_name or "cpu" for worker in workers))
        return (
            f"No worker can take the cases for {target.upper()}; the farm has {present}. Run `{start}` on such a host."
        )
    problems = [_problem(worker) for worker in suited]
    return f"No worker can take what is waiting: {problems[0]}" if all(problems) else None


def _problem(worker: Worker) -> str | None:
    if worker.format < FORMAT:
        return f"{worker.name} reads format {worker.format}, and this farm writes {FORMAT}. Upgrade farm there."
    if worker.state in ("unhealthy", "blocked"):
        return f"{worker.name} is {worker.state}: {worker.note}"
    return None
