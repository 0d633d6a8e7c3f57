"""Lets workers import a script while its submitter does, which must know its plots before it can write the run.

A head start is only a hint. It is a task for each worker, and keys of the coming run that expire by themselves.
"""

import msgspec

from farm import routing
from farm.ledger import keys, submission
from farm.ledger.connection import Ledger, Task
from farm.records import Suite
from farm.sources.bundle import Bundle

_TARGET = "head-start"
_WITH_PLOTS = "plots"
_KEPT_S = 120


def offer(ledger: Ledger, suite: Suite, bundle: Bundle, route: str, workers: int, asks_for_plots: bool) -> str:
    """Returns the id that the run must have, for their processes to serve it."""
    run = submission.new_run_id()
    with ledger.redis() as client:
        for number, piece in submission.pieces_of(bundle):
            key = keys.BUNDLE.format(run, bundle.digest)
            client.pipeline().hset(key, number, piece).expire(key, 2 * _KEPT_S).execute()
        client.set(keys.HEAD_START.format(run), msgspec.json.encode(suite), ex=_KEPT_S)
    priority = routing.PRIORITIES[routing.NORMAL]
    names = (_WITH_PLOTS if asks_for_plots and not number else number for number in range(workers))
    ledger.publish([Task(f"{run}/{_TARGET}/{name}", route, priority) for name in names])
    return run


def is_head_start(ref: str) -> bool:
    return ref.split("/")[1] == _TARGET


def wants_plots(ref: str) -> bool:
    return ref.split("/")[2] == _WITH_PLOTS


def give_plots(ledger: Ledger, run: str, circumstances: str, plots: str) -> None:
    with ledger.redis() as client:
        client.set(keys.PLOTS.format(run, circumstances), plots, ex=_KEPT_S)


def take_plots(ledger: Ledger, run: str, circumstances: str) -> bytes | None:
    """None until a worker has found them under the same circumstances."""
    with ledger.redis() as client:
        return client.getdel(keys.PLOTS.format(run, circumstances))


def read_suite(ledger: Ledger, run: str) -> Suite | None:
    """None once it is too late to be of use."""
    with ledger.redis() as client:
        record, is_written = client.pipeline().get(keys.HEAD_START.format(run)).exists(keys.RUN.format(run)).execute()
    return msgspec.json.decode(record, type=Suite) if record and not is_written else None
