"""For `farm repro`: runs a script as far as one of its timed calls."""

import json
from collections.abc import Callable

import triton.testing

from farm.adapters.modules import Location, import_module
from farm.adapters.timed_calls.measuring import CallTimer
from farm.adapters.timed_calls.messages import BESIDE_PLOTS, Outcome, Timing
from farm.adapters.timed_calls.naming import Namer
from farm.adapters.timed_calls.running import seed_script
from farm.adapters.timed_calls.timers import TimedCall, Timers
from farm.measuring.devices import Device
from farm.measuring.protocol import Failure

Watch = Callable[[Callable[[], object]], object]  # calls a function under a debugger or a profiler


class _Done(BaseException):
    """No script catches it."""

    def __init__(self, outcome: Timing | Exception) -> None:
        self.outcome = outcome


class _Watched(CallTimer):
    def __init__(self, device: Device, watch: Watch) -> None:
        super().__init__(device, is_scout=False)
        self._watch, self.may_not_time = watch, True

    def call_once(self, function: Callable[[], object]) -> Timing:
        self._watch(function)
        self.wait_for_device()
        raise _Done(Timing())


def run_up_to(
    wanted: list[str] | None,
    failed: list[list[str]],
    location: Location,
    attribute: str,
    name: str,
    device: Device,
    seed: int,
    watch: Watch | None,
) -> Timing:
    """A call is given by its benchmark, provider and parameters. On the way, those that had `failed` are left out."""
    namer, timer = Namer(name), CallTimer(device, is_scout=False)

    def handle(call: TimedCall) -> Outcome:
        found = namer.name(call.frame, call.labels, call.timer, call.cache)

        def is_among(calls: list[list[str]]) -> bool:
            return any(
                [*one[:2], json.loads(one[2])] == [found.benchmark, found.provider, found.params] for one in calls
            )

        if not (wanted and is_among([wanted])):
            return Outcome() if is_among(failed) else call.measure(timer).outcome
        try:
            raise _Done(call.measure(_Watched(device, watch) if watch else timer))
        except Exception as error:
            raise _Done(error) from None

    seed_script(device, seed)
    if attribute == BESIDE_PLOTS:
        triton.testing.Mark.run = lambda *_, **__: None
    try:
        import_module(location, True, Timers(handle, timer.outcome_of, location.timed_by).install(location.name))
    except _Done as done:
        outcome = done.outcome
    else:
        outcome = Failure("error", "the script did not come to this call") if wanted else Timing()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
