"""A point of a contest. Each candidate is a provider like any other, but for where it runs and how it is timed."""

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from farm.adapters.candidates import transfer
from farm.adapters.candidates.audit import Audit
from farm.adapters.candidates.builders import Builders
from farm.adapters.candidates.kernelbench import InAnyDtype
from farm.adapters.candidates.manifest import Problem, Rules
from farm.adapters.candidates.remote import Setting
from farm.adapters.candidates.remotes import Remotes
from farm.adapters.candidates.sandbox import SandboxServer
from farm.adapters.candidates.shared_memory import SharedMemory
from farm.adapters.modules import Location
from farm.api import Benchmark, Provider
from farm.measuring.benchmark_group import INTERPRETED, BenchmarkGroup
from farm.measuring.checking import trees
from farm.measuring.devices import Device
from farm.measuring.protocol import Checked, Failure, Loaded, Rechecked, Round

_CALIBRATIONS, _WARM_UPS = 15, 2
_WAYS_TO_CONSTRUCT = 3  # at most, whatever a sandbox says
_SPARE_BYTES = 2**26  # at most, for outputs of another dtype or inputs of other shapes
_REFERENCE_VARIES = (
    "the reference fails its own check, as one does that keeps state between calls, so it can judge no candidate"
)


class ContestGroup:
    def __init__(
        self,
        benchmark: Benchmark,
        server: SandboxServer,
        builders: Builders,
        location: Location,
        problem: Problem,
        rules: Rules,
        params: dict[str, Any],
        seed: int,
        device: Device,
        expected: Sequence[str],
    ) -> None:
        """`expected` are the providers that will be checked."""
        self._problem, self._candidates, self._params, self._device = problem, problem.candidates, params, device
        self._setting_for = functools.partial(Setting, server, location, problem, rules, seed, device)
        self._builders, self._expected = builders, [name for name in expected if name in problem.candidates]
        self._sizes: list[int] = []  # of the reference's output
        reference, this = benchmark.providers[benchmark.reference_name or ""], weakref.proxy(self)
        benchmark.providers[reference.name] = replace(reference, function=_noting_size(reference.function, self._sizes))
        for name in problem.candidates:  # through a proxy, since a cycle would keep the group's memory and processes
            benchmark.providers[name] = Provider(name, lambda *args, name=name: this._remotes.get(name)(*args))
        self._group = BenchmarkGroup(benchmark, params, seed, device)
        # A wrapper would add microseconds to the baseline's time, and to no candidate's.
        bare = reference.function.model if isinstance(reference.function, InAnyDtype) else reference.function
        self._group.wrap(reference.name, lambda _: bare)
        self._reference_name, self._reference_varies = reference.name, False
        self._overhead_us = 0.0  # of any call of a sandbox
        self._timers: dict[str, tuple[str, str]] = {}
        self._audits: dict[str, Audit] = {}

    def describe(self) -> Loaded:
        return self._group.describe()

    def rehearse(self, name: str, mode: str, config: str) -> None:
        if name not in self._candidates:  # which run only in sandboxes
            self._group.rehearse(name, mode, config)

    def find_truth(self, mode: str, is_last_try: bool) -> None:
        for name in self._expected:
            self._build(name, mode)
        self._group.find_truth(mode, is_last_try)
        if self._device.torch_device.type == "cpu":  # where a compiler would slow what is timed
            for name in self._expected:
                self._builders.wait(self._candidates[name], self._params)

    def check(self, name: str, mode: str, config: str, timer: str, cache: str) -> Checked:
        if name not in self._candidates:
            with self._of_baseline(name):
                return self._group.check(name, mode, config, timer, cache)
        if self._reference_varies:
            raise Failure("error", _REFERENCE_VARIES)
        if not self._group.has_truth(mode):
            raise Failure("error", "the reference gave no answer to judge it by")
        with self._in_stage(name, "import"):
            remote = self._remotes.get(name)
            self._build_from(name, mode)
            self._overhead_us = self._overhead_us or self._empty_call_us()
            if failure := self._builders.wait(self._candidates[name], self._params):
                raise replace(failure)
            remote.construct(self._params)
        with self._in_stage(name, "check"):
            checked = self._check_with_any_weights(name, mode, config)
        self._timers[name] = timer, cache
        return replace(checked, untimed=INTERPRETED) if remote.was_interpreted else checked

    def sample(
        self, name: str, mode: str, config: str, count: int, seconds: float, compilations: Callable[[], int]
    ) -> Round:
        if name in self._candidates:
            taken = self._audited_round(name, mode, config, count, seconds)
        else:
            with self._of_baseline(name):
                taken = self._group.sample(name, mode, config, count, seconds, compilations)
        return replace(taken, sandboxes=len(self._remotes) if self._timers else 0)

    def recheck(self, name: str, mode: str, config: str, is_timed: bool) -> Rechecked:
        if name not in self._candidates:
            with self._of_baseline(name):
                return self._group.recheck(name, mode, config, is_timed)
        with self._in_stage(name, "check"):
            found = self._group.recheck(name, mode, config, is_timed)
        if found.is_done:
            self._end(name)
        return found

    def profile(self, name: str, mode: str, config: str, label: str) -> None:
        if name not in self._candidates:
            return self._group.profile(name, mode, config, label)
        with self._in_stage(name, "timing"):
            self._remotes.get(name).profile(label)
        self._end(name)

    def wrap(self, name: str, decorator: Callable[[Any], Any]) -> None:
        self._group.wrap(name, decorator)

    @contextmanager
    def _of_baseline(self, name: str) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            if failure.status == "wrong" and name == self._reference_name:
                self._reference_varies, failure.detail = True, f"{_REFERENCE_VARIES}: {failure.detail}"
            raise

    def _check_with_any_weights(self, name: str, mode: str, config: str) -> Checked:
        """If it is wrong with all of them, the failure is that with the least error."""
        failures: list[Failure] = []
        while not failures or (len(failures) < _WAYS_TO_CONSTRUCT and self._remotes.get(name).construct_otherwise()):
            try:
                return self._group.check(name, mode, config, "wall", "warm")
            except Failure as failure:
                if failure.status != "wrong" or failure.fatal:
                    raise
                failures.append(replace(failure))  # with no traceback, which holds its answer
        nearest = min(failures, key=lambda one: one.rel_error or math.inf)
        if len(failures) > 1:
            nearest.detail += ". Its weights differ from the reference's of the same names, and taking those is no help"
        raise nearest

    def _audited_round(self, name: str, mode: str, config: str, count: int, seconds: float) -> Round:
        with self._in_stage(name, "timing"):
            claimed = self._remotes.get(name).sample(*self._timers[name], count, seconds)
            if name not in self._audits:
                self._audits[name] = Audit(self._device.torch_device.type)
                self._group.sample(name, mode, config, 1, seconds, lambda: 0)  # which learns whether its calls are slow
            return self._audits[name].verified(claimed, count, functools.partial(self._outside_us, name, mode, config))

    def _outside_us(self, name: str, mode: str, config: str, count: int, is_short: bool) -> list[float]:
        """The microseconds of calls on values that it cannot have seen, without those of any call of a sandbox."""
        remote, took = self._remotes.get(name), list[float]()
        remote.warm_ups = _WARM_UPS * is_short
        self._group.call_on_unseen_values(name, mode, config, count, lambda: took.append(remote.last_call_us))
        remote.warm_ups = 0
        return [max(one - self._overhead_us, 0.001) for one in took]

    def _build_from(self, name: str, mode: str) -> None:
        """On a GPU, also those that follow, which later parts will want."""
        names = list(self._candidates)
        count = 1 if self._device.torch_device.type == "cpu" else 1 + self._builders.width
        for one in names[names.index(name) :][:count]:
            self._build(one, mode)

    def _build(self, name: str, mode: str) -> None:
        self._builders.start(self._problem, name, self._params, self._inputs, has_grad=mode != "inference")

    def _empty_call_us(self) -> float:
        empty = self._remotes.get(None)
        try:
            empty.construct({"output_bytes": self._sizes[0]})
            # The least, since a busy host would otherwise excuse a candidate as much of its own time.
            return min((empty(), empty.last_call_us)[1] for _ in range(_CALIBRATIONS))
        finally:
            self._remotes.end(None)

    @functools.cached_property
    def _inputs(self) -> transfer.PackedInputs:
        return transfer.pack_inputs(self._group.inputs, self._device.torch_device)

    @functools.cached_property
    def _remotes(self) -> Remotes:
        sizes = self._inputs.size, self._sizes[0]
        inputs, outputs = (transfer.aligned(size + min(size, _SPARE_BYTES) + 2**16) for size in sizes)
        self._device.release_memory(keep_some=False)
        self._device.wait_for_scrubbing()
        shared = SharedMemory(inputs + outputs, self._device.torch_device)
        return Remotes(self._setting_for(shared, inputs), [None, *self._expected])

    @contextmanager
    def _in_stage(self, name: str, stage: str) -> Iterator[None]:
        remotes = self._remotes
        try:
            yield
            remotes.leave_room(name)
        except BaseException as error:
            if isinstance(error, Failure):
                error.stage = error.stage or stage
            self._end(name)
            raise

    def _end(self, name: str) -> None:
        self._audits.pop(name, None)
        self._remotes.end(name)


def _noting_size(function: Callable[..., Any], sizes: list[int]) -> Callable[..., Any]:
    """Of the first output, which is in the case's own dtypes."""

    def noting(*args: Any) -> Any:
        output = function(*args)
        if not sizes:
            sizes.append(sum(transfer.aligned(one.numel() * one.itemsize) for one in trees.tensors(output)))
        return output

    return noting
