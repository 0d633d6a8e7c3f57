"""For `farm repro`: one case, checked and timed in this process, whose errors and output reach the terminal."""

import bdb
import faulthandler
import json
import pdb
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from farm.loading import find_benchmark, import_module
from farm_workers.measuring.devices import Device, open_device
from farm_workers.measuring.group import Group
from farm_workers.measuring.protocol import LAUNCHES_NOTHING, NOT_CAPTURED, Failure
from farm_workers.measuring.serving import classify

_SAMPLES, _ROUNDS, _ROUND_S = 10, 3, 0.1


@dataclass(frozen=True)
class Orders:
    uuid: str | None
    module: str
    root: str | None
    attribute: str
    params: dict[str, Any]
    seed: int
    provider: str
    mode: str
    timer: str | None  # None: a debugger or a profiler is watching, so times would mean nothing
    cache: str
    debug: bool


def main() -> int:
    orders = Orders(**json.loads(sys.argv.pop()))
    faulthandler.enable()
    device = None
    try:
        device = open_device(orders.uuid)
        _run(orders, device)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        failure = classify(error, device)
        print(f"{failure.status}: {failure.detail}", flush=True)
        if orders.debug and failure.status in ("error", "crashed", "oom") and not isinstance(error, bdb.BdbQuit):
            pdb.post_mortem(error.__traceback__)
        return 0 if failure.status in ("skipped", "untimed") else 1
    return 0


def _run(orders: Orders, device: Device) -> None:
    name, mode = orders.provider, orders.mode
    benchmark = find_benchmark(import_module(orders.module, orders.root), orders.attribute)
    print(orders.attribute, name, mode, *(f"{key}={value}" for key, value in orders.params.items()), flush=True)
    group = Group(benchmark, orders.params, orders.seed, device)
    loaded = group.describe()
    if loaded.reference is not None and name in loaded.checked_providers:
        group.find_truth(mode, is_last_try=True)
    if orders.debug and (provider := benchmark.providers.get(name)):
        benchmark.providers[name] = replace(provider, function=_stopping_at_first_call(provider.function))
    checked = group.check(name, mode, orders.timer or "gpu", orders.cache)
    if checked.untimed:
        raise Failure("untimed", f"{_verdict(checked.rel_error)}; {checked.untimed}")
    if orders.timer is None:
        group.call_again(name, mode, _profiled(name) if orders.uuid else nullcontext())
        return print(f"ok: {_verdict(checked.rel_error)}")
    try:
        rounds = [group.sample(name, mode, _SAMPLES, _ROUND_S, lambda: 0) for _ in range(_ROUNDS)]
    except Failure as failure:
        if failure.status == NOT_CAPTURED:
            raise Failure("untimed", f"it cannot be captured in a CUDA graph: {failure.detail}", fatal=True) from None
        raise
    if not (samples := [sample for taken in rounds for sample in taken.samples_us]):
        raise Failure("untimed", LAUNCHES_NOTHING)
    print(f"ok: {_verdict(checked.rel_error)}; {statistics.median(samples):.2f} µs by the {rounds[-1].timer} timer")
    for kernel in rounds[-1].kernels:
        print(f"  {kernel.time_us:9.2f} µs  {kernel.launches}× {kernel.name[:100]}")
    for warning in dict.fromkeys(warning for taken in rounds for warning in taken.warnings):
        print(f"warning: {warning}")


def _verdict(rel_error: float | None) -> str:
    return "not checked" if rel_error is None else f"relative error {rel_error:.3g}"


def _stopping_at_first_call(function: Any) -> Any:
    calls = [pdb.Pdb().runcall]
    return lambda *arguments: calls.pop()(function, *arguments) if calls else function(*arguments)


@contextmanager
def _profiled(name: str) -> Iterator[None]:
    """So that a profiler can leave out the reference, the check and autotuning."""
    with torch.cuda.profiler.profile(), torch.cuda.nvtx.range("{}", name):
        yield


if __name__ == "__main__":
    sys.exit(main())
