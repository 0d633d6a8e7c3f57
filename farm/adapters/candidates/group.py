"""A point of a contest. Each candidate is a provider like any other, but for where it runs and how it is timed."""

import functools
import math
import os
import statistics
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Any

from farm.adapters.candidates import transfer
from farm.adapters.candidates.manifest import Problem, Rules
from farm.adapters.candidates.remote import RemoteFunction, Setting
from farm.adapters.candidates.sandbox import SandboxServer
from farm.adapters.candidates.shared_memory import SharedMemory
from farm.adapters.modules import Location
from farm.api import Benchmark, Provider, Skip
from farm.measuring import warning_texts
from farm.measuring.benchmark_group import INTERPRETED, BenchmarkGroup
from farm.measuring.checking import trees
from farm.measuring.devices import Device
from farm.measuring.protocol import Checked, Failure, Loaded, Rechecked, Round

_AUDITS, _MOST_AUDITS, _CALIBRATIONS = 3, 9, 7
# How much longer than its claim a call on new values may take, as a share and in µs. Its launches count then, and on a
# CPU its threads wake to cold caches.
_MARGINS = {"cuda": (1.2, 200), "cpu": (1.5, 1000)}
_SPARE_BYTES = 2**26  # at most, for outputs of another dtype or inputs of other shapes


class ContestGroup:
    def __init__(
        self,
        benchmark: Benchmark,
        server: SandboxServer,
        location: Location,
        problem: Problem,
        rules: Rules,
        params: dict[str, Any],
        seed: int,
        device: Device,
        expected: Sequence[str],
    ) -> None:
        """`expected` are the providers that will be checked. Their candidates are imported together."""
        self._candidates, self._device = problem.candidates, device
        self._setting_for = functools.partial(Setting, server, location, problem, rules, params, seed, device)
        self._waiting = [name for name in expected if name in problem.candidates]
        remotes: dict[str, RemoteFunction | Failure | Skip] = {}
        sizes: list[int] = []  # of the reference's output
        self._remotes, self._sizes = remotes, sizes
        weakref.finalize(self, remotes.clear)
        reference = benchmark.providers[benchmark.reference_name or ""]
        benchmark.providers[reference.name] = replace(reference, function=_noting_size(reference.function, sizes))
        for name in problem.candidates:
            benchmark.providers[name] = Provider(name, functools.partial(_call, remotes, name))
        self._group = BenchmarkGroup(benchmark, params, seed, device)
        self._timers: dict[str, tuple[str, str]] = {}
        self._audited_us: dict[str, list[float]] = defaultdict(list)  # calls by this process's clock

    def describe(self) -> Loaded:
        loaded = self._group.describe()
        return replace(
            loaded,
            checked_providers=[
                one for one in loaded.checked_providers if one in self._waiting or one not in self._candidates
            ],
        )

    def rehearse(self, name: str, mode: str, config: str) -> None:
        """A scout has no sandbox, so it must not run a candidate."""

    def find_truth(self, mode: str, is_last_try: bool) -> None:
        self._group.find_truth(mode, is_last_try)

    def check(self, name: str, mode: str, config: str, timer: str, cache: str) -> Checked:
        if name not in self._candidates:
            return self._group.check(name, mode, config, timer, cache)
        if not self._group.has_truth(mode):
            raise Failure("error", "the reference gave no answer to judge it by")
        with self._in_stage(name, "import"):
            remote = self._imported(name)
            remote.construct()
        with self._in_stage(name, "check"):
            checked = self._group.check(name, mode, config, "wall", "warm")
        self._timers[name] = timer, cache
        return replace(checked, untimed=INTERPRETED) if remote.was_interpreted else checked

    def sample(
        self, name: str, mode: str, config: str, count: int, seconds: float, compilations: Callable[[], int]
    ) -> Round:
        """The sandbox's own timer is precise, but it may lie, or time a remembered answer. So this checks its claim."""
        if name not in self._candidates:
            return self._group.sample(name, mode, config, count, seconds, compilations)
        remote = self._imported(name)
        with self._in_stage(name, "timing"):
            claimed = remote.sample(*self._timers[name], count, seconds)
            share, spare_us = _MARGINS[self._device.torch_device.type]
            allowed_us = share * statistics.median(claimed.samples_us or [0]) + spare_us
            if not (audited := self._audited_us[name]):
                self._group.sample(name, mode, config, 1, seconds, lambda: 0)  # which learns whether its calls are slow
                audited += self._audit(name, mode, config, _AUDITS) or [0]
            if min(audited) > allowed_us and len(audited) < _MOST_AUDITS:  # the host may have been busy
                audited += self._audit(name, mode, config, _MOST_AUDITS - len(audited))
            if min(audited) <= allowed_us:
                return claimed
            samples = self._audit(name, mode, config, min(count, _AUDITS))
            samples = samples or [min(audited)]
        return Round("wall", "warm", samples, samples, claimed.kernels, [warning_texts.SLOWER_FROM_OUTSIDE])

    def recheck(self, name: str, mode: str, config: str, is_timed: bool) -> Rechecked:
        if name not in self._candidates:
            return self._group.recheck(name, mode, config, is_timed)
        with self._in_stage(name, "check"):
            found = self._group.recheck(name, mode, config, is_timed)
        if found.is_done:
            self._end(name)
        return found

    def call_again(self, name: str, mode: str, config: str, around: AbstractContextManager[None]) -> None:
        self._group.call_again(name, mode, config, around)

    def wrap(self, name: str, decorator: Callable[[Any], Any]) -> None:
        self._group.wrap(name, decorator)

    def _audit(self, name: str, mode: str, config: str, count: int) -> list[float]:
        """The microseconds of calls on values that it cannot have seen, without those of any call of a sandbox."""
        remote, took = self._imported(name), list[float]()
        self._group.call_on_unseen_values(name, mode, config, count, lambda: took.append(remote.last_call_us))
        return [max(one - self._overhead_us, 0.001) for one in took if one < math.inf]

    @functools.cached_property
    def _overhead_us(self) -> float:
        with closing(RemoteFunction(replace(self._setting, params={"output_bytes": self._sizes[0]}), None)) as empty:
            empty.open()
            empty.construct()
            return statistics.median((empty(), empty.last_call_us)[1] for _ in range(_CALIBRATIONS))

    @functools.cached_property
    def _setting(self) -> Setting:
        inputs = transfer.pack_inputs(self._group.inputs, self._device.torch_device).size
        inputs, outputs = (
            transfer.aligned(size + min(size, _SPARE_BYTES) + 2**16) for size in (inputs, self._sizes[0])
        )
        return self._setting_for(SharedMemory(inputs + outputs, self._device.torch_device), inputs)

    def _imported(self, name: str) -> RemoteFunction:
        """Imports run side by side, since they may build for minutes. None runs while anything is timed."""
        if name not in self._remotes:
            names, self._waiting = list(dict.fromkeys([name, *self._waiting])), []
            remotes = [RemoteFunction(self._setting, one) for one in names]
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                self._remotes |= dict(zip(names, pool.map(_opened, remotes), strict=True))
        if isinstance(found := self._remotes[name], Exception):
            raise found
        return found

    @contextmanager
    def _in_stage(self, name: str, stage: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if isinstance(error, Failure):
                error.stage = error.stage or stage
            self._end(name)
            raise

    def _end(self, name: str) -> None:
        self._audited_us.pop(name, None)
        if isinstance(remote := self._remotes.pop(name, None), RemoteFunction):
            remote.close()


def _opened(remote: RemoteFunction) -> RemoteFunction | Failure | Skip:
    try:
        remote.open()
    except (Failure, Skip) as problem:
        remote.close()
        return problem.with_traceback(None)
    return remote


def _call(remotes: dict[str, Any], name: str, *args: Any) -> Any:
    return remotes[name](*args)


def _noting_size(function: Callable[..., Any], sizes: list[int]) -> Callable[..., Any]:
    """Of the first output, which is in the case's own dtypes."""

    def noting(*args: Any) -> Any:
        output = function(*args)
        if not sizes:
            sizes.append(sum(transfer.aligned(one.numel() * one.itemsize) for one in trees.tensors(output)))
        return output

    return noting
