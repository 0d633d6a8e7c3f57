"""Every Redis key that farm uses. The Lua script gets these names too, as `keys.results(run, batch)`."""

from farm.records import FORMAT

RUNS = "farm:runs"  # sorted set: run, by time of submission
FORMATS = "farm:formats"  # hash: format -> its latest run
REMOVING = "farm:removing"  # hash: run -> how many of its batches are still to be deleted
FAILURES = "farm:failures"  # list: "time run batch case generation", newest first
LEASES = "farm:leases"  # sorted set: "run/target/batch", by expiry
HOLDERS = "farm:holders"  # hash: "run/target/batch" -> the lease's token
SWEPT = "farm:swept"  # the time of the last sweep
WORKERS = "farm:workers"  # hash: worker -> record
ALIVE = "farm:alive"  # sorted set: worker, by expiry
GPUS_ALIVE = "farm:gpus-alive"  # the same, for GPU workers alone
STOPS = "farm:stops"  # a counter of `farm workers stop`
OLDER_TARGETS = "farm:lanes"  # set of "run/target" that a farm of format 2 or 3 has queued

# Of schedule.lua. The format is in their names, so a worker never takes a task that it cannot read.
QUEUE = f"farm:queue:{FORMAT}:{{}}"  # Celery's, for a route
QUEUED = f"farm:schedule:{FORMAT}:queued:{{}}"  # for a queue; sorted set: "run/target/batch", by when it is overdue
LANES = f"farm:schedule:{FORMAT}:lanes"  # set: the lanes and queues that are in use
LANE_USERS = f"farm:schedule:{FORMAT}:users:{{}}"  # for a lane; sorted set: user, by turn
LANE_RUNS = f"farm:schedule:{FORMAT}:runs:{{}}:{{}}"  # for a lane and a user; sorted set: "run/target", by turn
POSTPONED = f"farm:schedule:{FORMAT}:postponed"  # sorted set: "run/target", by when it joins its lane again
TURN = f"farm:schedule:{FORMAT}:turn"  # a counter
SWEEPING = f"farm:schedule:{FORMAT}:sweeping"  # expires when the next sweep is due

# Channels, which store nothing.
REQUESTS = "farm:requests:{}"  # to a worker's supervisor
REPLIES = "farm:replies:{}"

# Hash: format, record, heading, user, priority, state, batches, cases once it has grown, times, "count:STATUS", and
# "calls:BATCH".
RUN = "farm:run:{}"
BATCHES = "farm:run:{}:batches"  # hash: batch -> record
HEAD_START = "farm:run:{}:head-start"  # a suite that workers may import before the run is written
PLOTS = "farm:run:{}:plots:{}"  # what a worker found in that script, under these circumstances
ENVIRONMENTS = "farm:run:{}:environments"  # hash: key -> record
PARTS = "farm:run:{}:parts"  # set: the run's keys for targets and bundles, for removing them
BUNDLE = "farm:run:{}:bundle:{}"  # hash: number -> piece of the archive
REUSE = "farm:run:{}:reuse"  # hash: "offers:SUITE:PARAMS", "decision:BATCH:GROUP", "dependencies:FINGERPRINT"
WAITING = "farm:run:{}:waiting:{}"  # for a target; sorted set of the batches not yet sent
SENT = "farm:run:{}:sent:{}"  # for a target; hash: batch -> queue
RESULTS = "farm:run:{}:results:{}"  # for a batch; hash: "case:generation" -> record
PROGRESS = "farm:run:{}:progress:{}"  # for a batch; hash: "generation:CASE", "deaths:CASE", "call:CASE", running, again


def queue(route: str) -> str:
    return QUEUE.format(route)
