"""What `farm judge` and `Client.judge` check before a contest is planned."""

import functools
import math
from collections.abc import Callable

from farm.adapters.candidates import confinement
from farm.adapters.candidates.manifest import Rules
from farm.client.server_connection import ServerConnection
from farm.errors import BadInput, require
from farm.matrix.contests.planning import ContestRequest, plan_contest
from farm.matrix.meanwhile import Meanwhile
from farm.matrix.plan import Plan
from farm.server.settings import bound_to


def rules_for(
    baseline: str | None, tolerance: float | None, timeout: float, max_memory: float, unconfined: bool
) -> Rules:
    require("baseline", baseline, str | None, "a provider's name")
    require("unconfined", unconfined, bool, "True or False")
    for name, value in {
        "tolerance": 1 if tolerance is None else tolerance,
        "timeout": timeout,
        "max_memory": max_memory,
    }.items():
        if not (isinstance(value, int | float) and 0 < value < 1e6):
            raise BadInput(f"{name} must be a number above 0 and below a million, not {value!r}")
    return Rules(baseline, tolerance, timeout, math.ceil(max_memory * 2**30), is_confined=not unconfined)


def contest_planner(server: ServerConnection, request: ContestRequest) -> Callable[[Meanwhile], Plan]:
    """A worker on another host refuses for itself."""
    if request.rules.is_confined and not (server.url or bound_to()) and (reason := confinement.why_unavailable()):
        raise BadInput(
            f"this host cannot confine candidates, since {reason}. With --unconfined (in Python, unconfined=True) "
            "they run anyway, with your files and your network."
        )
    return functools.partial(plan_contest, request, server.notify)
