"""What a worker and a script's process say to each other.

The step `run_script` starts the script, and is answered with a `Stop`. At a timed call the script then waits. `time` is
answered with a `Timing`. `go_on`, which may bring an `Outcome` that was recorded earlier, gets the next stop.
"""

from dataclasses import dataclass, field
from typing import Any

from farm.measuring.protocol import Failure, Round

WHOLE, BESIDE_PLOTS = "script", "script_beside_plots"  # attributes; in the second, plots are cases of their own
MOST_WAYS = 32  # in which a --timed-by function may call what it times. Each keeps its arguments alive
EXITED = "it exited with"  # begins the detail of a script that gave up by itself


@dataclass(frozen=True)
class CallName:
    benchmark: str
    provider: str
    params: dict[str, Any]
    timer: str
    cache: str


@dataclass(frozen=True)
class Stop:
    """At a timed call, or with none, at the script's end."""

    call: CallName | None = None
    failure: Failure | None = None  # that ended it
    uncaught: str | None = None  # that failure's type, if a timed call raised it
    lacked_a_time: bool = False  # whether some call had none to give the script, before that failure
    skipped_a_call: bool = False  # whether one was given its recorded time, and not made, before that failure


@dataclass(frozen=True)
class Outcome:
    """All that the script's answer is made from. With neither field, the call has no time."""

    samples_us: list[float] = field(default_factory=list)
    returned: str | None = None  # as in `records.Result`


MADE_UP = Outcome([1000.0])  # where nothing that comes of it is kept


@dataclass(frozen=True)
class Timing:
    taken: Round | None = None
    first_call_s: float = 0.0
    with_launches_us: float | None = None
    returned: str | None = None
    failure: Failure | None = None
    unfrozen: list[str] = field(default_factory=list)
    calls_us: list[list[float]] = field(default_factory=list)  # as in `records.Result`

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.taken.samples_us if self.taken else [], self.returned)
