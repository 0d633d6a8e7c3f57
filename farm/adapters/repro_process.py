"""For `farm repro`: one case, checked and timed in this process, whose errors and output reach the terminal."""

import bdb
import faulthandler
import functools
import json
import pdb
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from farm.adapters.extensions import guard_builds
from farm.adapters.kinds import adapter_for
from farm.adapters.modules import Location
from farm.adapters.timed_calls.messages import BESIDE_PLOTS, WHOLE
from farm.adapters.timed_calls.repro import run_up_to
from farm.measuring.devices import Device, open_device
from farm.measuring.failures import classify
from farm.measuring.protocol import LAUNCHES_NOTHING, NOT_CAPTURED, Checked, Failure

_SAMPLES, _ROUNDS, _ROUND_S = 10, 3, 0.1


@dataclass(frozen=True)
class ReproRequest:
    uuid: str | None
    location: dict[str, Any]
    benchmark: str
    attribute: str
    params: dict[str, Any]
    seed: int
    provider: str
    mode: str
    config: str
    timer: str | None  # None: a debugger or a profiler is watching, so times would mean nothing
    cache: str
    debug: bool
    failed: list[list[str]]  # a script's calls that are left out on the way to this one


def main() -> int:
    request = ReproRequest(**json.loads(sys.argv.pop()))
    faulthandler.enable()
    device = None
    try:
        device = open_device(request.uuid)
        _run(request, device)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        failure = classify(error, device)
        print(f"{failure.status}: {failure.detail}", flush=True)
        if request.debug and failure.status in ("error", "crashed", "oom") and not isinstance(error, bdb.BdbQuit):
            pdb.post_mortem(error.__traceback__)
        return 0 if failure.status in ("skipped", "untimed") else 1
    return 0


def _run(request: ReproRequest, device: Device) -> None:
    name, mode, config = request.provider, request.mode, request.config
    source = adapter_for(Location(**request.location))
    guard_builds(None)
    if request.attribute in (WHOLE, BESIDE_PLOTS):
        return _run_script(request, device)
    source.open(request.attribute, device, is_scout=False)
    settings = request.params | json.loads(config)
    print(request.benchmark, name, mode, *(f"{key}={value}" for key, value in settings.items()), flush=True)
    group = source.group(request.attribute, request.params, request.seed)
    loaded = group.describe()
    if loaded.reference is not None and name in loaded.checked_providers:
        group.find_truth(mode, is_last_try=True)
    if request.debug:
        group.wrap(name, _stopping_at_first_call)
    checked = group.check(name, mode, config, request.timer or "gpu", request.cache)
    if value := checked.own_round and checked.own_round.value:
        return print(f"ok: {value.values[0]:.6g} {value.label}")

    def verdict(is_timed: bool) -> str:
        while not (rechecked := group.recheck(name, mode, config, is_timed)).is_done:
            pass
        return _verdict(checked, rechecked.rel_error)

    if checked.untimed:
        raise Failure("untimed", f"{verdict(is_timed=False)}; {checked.untimed}")
    if request.timer is None:
        group.profile(name, mode, config, name)
        return print(f"ok: {verdict(is_timed=False)}")
    try:
        rounds = [group.sample(name, mode, config, _SAMPLES, _ROUND_S, lambda: 0) for _ in range(_ROUNDS)]
    except Failure as failure:
        if failure.status == NOT_CAPTURED:
            raise Failure("untimed", f"it cannot be captured in a CUDA graph: {failure.detail}", fatal=True) from None
        raise
    if not (samples := [sample for taken in rounds for sample in taken.samples_us]):
        raise Failure("untimed", LAUNCHES_NOTHING)
    print(f"ok: {verdict(is_timed=True)}; {statistics.median(samples):.2f} µs by the {rounds[-1].timer} timer")
    for kernel in rounds[-1].kernels:
        print(f"  {kernel.time_us:9.2f} µs  {kernel.launches}× {kernel.name[:100]}")
    for warning in dict.fromkeys(warning for taken in rounds for warning in taken.warnings):
        print(f"warning: {warning}")


def _run_script(request: ReproRequest, device: Device) -> None:
    def profiled(function: Callable[[], object]) -> None:
        function()
        with device.profiling(request.provider):
            function()

    is_a_call = (request.provider, request.params) != ("script", {})
    wanted = [request.benchmark, request.provider, json.dumps(request.params)] if is_a_call else None
    watch = pdb.Pdb().runcall if request.debug else profiled if request.timer is None else None
    location = Location(**request.location)
    # In a folder's run, scripts of one name have their folders before it.
    name = "".join(request.benchmark.partition(location.name)[:2])
    timing = run_up_to(wanted, request.failed, location, request.attribute, name, device, request.seed, watch)
    if timing.failure:
        raise timing.failure
    taken = timing.taken
    print(f"ok: {statistics.median(taken.samples_us):.2f} µs by the {taken.timer} timer" if taken else "ok")


def _verdict(checked: Checked, rel_error: float | None) -> str:
    if not checked.checked:
        return checked.why_unchecked or "not checked"
    return "compare accepts it" if rel_error is None else f"relative error {rel_error:.3g}"


def _stopping_at_first_call(function: Any) -> Any:
    calls = [pdb.Pdb().runcall]

    @functools.wraps(function)
    def stopping(*args: Any, **kwargs: Any) -> Any:
        return calls.pop()(function, *args, **kwargs) if calls else function(*args, **kwargs)

    return stopping


if __name__ == "__main__":
    sys.exit(main())
