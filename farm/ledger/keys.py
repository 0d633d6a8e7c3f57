"""Every Redis key that farm uses. ledger.lua gets these names too, as `keys.results(run, batch)`."""

from farm.records import FORMAT, OLDEST_FORMAT

RUNS = "farm:runs"  # sorted set: run, by time of submission
TARGETS = "farm:lanes"  # set of "run/target" with batches to hand out
LEASES = "farm:leases"  # sorted set: "run/target/batch", by expiry
HOLDERS = "farm:holders"  # hash: "run/target/batch" -> the lease's token
SWEPT = "farm:swept"  # the time of the last sweep
WORKERS = "farm:workers"  # hash: worker -> record
ALIVE = "farm:alive"  # sorted set: worker, by expiry
GPUS_ALIVE = "farm:gpus-alive"  # the same, for GPU workers alone

# Hash: format, record, user, state, batches, cases once it has grown, times, "count:STATUS", and "calls:BATCH".
RUN = "farm:run:{}"
BATCHES = "farm:run:{}:batches"  # hash: batch -> record
HEAD_START = "farm:run:{}:head-start"  # a suite that workers may import before the run is written
ENVIRONMENTS = "farm:run:{}:environments"  # hash: key -> record
PARTS = "farm:run:{}:parts"  # set: the run's keys for targets and bundles, for removing them
BUNDLE = "farm:run:{}:bundle:{}"  # hash: number -> piece of the archive
REUSE = "farm:run:{}:reuse"  # hash: "offers:SUITE:PARAMS", "decision:BATCH:GROUP", "dependencies:FINGERPRINT"
WAITING = "farm:run:{}:waiting:{}"  # for a target; sorted set of the batches not yet sent
SENT = "farm:run:{}:sent:{}"  # for a target; hash: batch -> "deadline queue"
RESULTS = "farm:run:{}:results:{}"  # for a batch; hash: "case:generation" -> record
PROGRESS = "farm:run:{}:progress:{}"  # for a batch; hash: "generation:CASE", "deaths:CASE", "call:CASE", running, again

# Celery's list. The format is in its name, so a worker never takes a task that it cannot read.
QUEUE = "farm:queue:{}:{}"


def queue(route: str, version: int = FORMAT) -> str:
    return QUEUE.format(version, route)


def queues(routes: list[str]) -> list[str]:
    """For every format that this release reads."""
    return [queue(route, version) for version in range(FORMAT, OLDEST_FORMAT - 1, -1) for route in routes]


def as_lua() -> str:
    templates = {name: value for name, value in globals().items() if name.isupper() and isinstance(value, str)}
    entries = (
        f"{name.lower()} = function(...) return string.format('{template.replace('{}', '%s')}', ...) end"
        for name, template in templates.items()
    )
    return "local keys = {" + ", ".join(entries) + "}\n"
