"""A group as the measuring process holds it: its inputs, the truth, and its rivals."""

import functools
import json
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch

from farm.api import BACKWARD_MODES, Benchmark, Inputs, Provider
from farm.errors import BadInput, unknown
from farm.measuring.checking import trees
from farm.measuring.checking.call import Call
from farm.measuring.checking.draws import Draw, further_draws, unseen_draw
from farm.measuring.checking.floats import FLOORS
from farm.measuring.checking.guards import InputBands
from farm.measuring.checking.judge import Judge
from farm.measuring.checking.reference import Reference
from farm.measuring.checking.snapshot import Snapshot
from farm.measuring.checking.truths import Truths
from farm.measuring.devices import Device
from farm.measuring.flags import Flags
from farm.measuring.keywords import arguments_for, configured
from farm.measuring.protocol import Checked, Failure, Loaded, Rechecked, Round
from farm.measuring.rival import Rival
from farm.measuring.timing.timers import Timer

INTERPRETED = "it ran in Triton's interpreter; timing it needs a GPU"
_PRODUCT_DTYPES = (*FLOORS, torch.float8_e4m3fn, torch.float8_e5m2)
_STEP_S = 1  # of rechecking, after which the worker is answered, so that a slow call does not time out


class BenchmarkGroup:
    def __init__(
        self, benchmark: Benchmark, params: dict[str, Any], seed: int, device: Device, in_callers_process: bool = False
    ) -> None:
        """In the caller's process, the inputs never vary, and what a provider keeps may be the caller's data."""
        self._in_callers_process = in_callers_process
        self._benchmark, self._params, self._device = benchmark, params, device
        self._flags_before = Flags.capture()
        with InputBands() if benchmark.reference_name else nullcontext():
            self._inputs = self._make_inputs(seed)
        device.synchronize()
        self._flags = Flags.capture()
        self._first = Draw(self._inputs.args, Snapshot(trees.tensors(self._inputs.args)), seed)
        self._decorators: dict[str, Callable[[Any], Any]] = {}
        self._further: list[Draw] | None = None
        self._truths: tuple[str, Truths] | None = None
        self._rivals: dict[tuple[str, str, str], tuple[Rival, Timer | None]] = {}

    def describe(self) -> Loaded:
        providers = self._benchmark.providers
        checked = [name for name, provider in providers.items() if provider.check]
        tolerances = {name: one for name in checked if (one := self._tolerance(providers[name])) is not None}
        dtypes = [self._inputs.autocast, *(tensor.dtype for tensor in trees.tensors(self._inputs.args))]
        dtype = min(
            (one for one in dtypes if one and one in _PRODUCT_DTYPES), key=lambda one: one.itemsize, default=None
        )
        dtype_name = str(dtype).removeprefix("torch.") if dtype and dtype.is_floating_point else None
        reference = self._benchmark.reference_name
        return Loaded(reference, checked, self._inputs.bytes, self._inputs.flops, dtype_name, tolerances)

    def rehearse(self, name: str, mode: str, config: str) -> None:
        """Makes the first call, and nothing of its answer."""
        self._rival(name, mode, config, None).check()

    def find_truth(self, mode: str, is_last_try: bool) -> None:
        """Rivals in other modes are let go, since a worker takes the modes one after another."""
        self._rivals.clear()
        if self._truths_for(mode):
            return
        self._truths = None
        provider = self._benchmark.providers[self._benchmark.reference_name or ""]
        # Not a bound method: a cycle through this group would keep its tensors after it is let go.
        make_call = functools.partial(_call, provider, mode, self._inputs.autocast, self._device)
        reference = Reference(self._benchmark, make_call, self._inputs.autocast, self._device, self._flags)
        try:
            if self._further is None:
                self._further = further_draws(self._first, None if self._in_callers_process else self._draw_again)
            self._truths = _kind(mode), Truths(reference, self._first, self._further, is_last_try)
        except BaseException:
            if not self._device.fault():
                self._first.load()
            raise

    def check(self, name: str, mode: str, config: str, timer: str, cache: str) -> Checked:
        truths = self._truths_for(mode) if self._provider(name, config).check else None
        rival, launches = self._rival(name, mode, config, truths), self._device.interpreted_launches()
        first_call_s = rival.check()
        was_interpreted = self._device.interpreted_launches() > launches
        self._rivals[name, mode, config] = rival, None if was_interpreted else self._device.make_timer(timer, cache)
        why = truths.why_unchecked(self._tolerance(self._provider(name, config))) if truths else None
        untimed = INTERPRETED if was_interpreted else None
        return Checked(truths is not None and not why, rival.rel_error, first_call_s, untimed, why_unchecked=why)

    def sample(
        self, name: str, mode: str, config: str, count: int, seconds: float, compilations: Callable[[], int]
    ) -> Round:
        rival, timer = self._rivals[name, mode, config]
        assert timer
        launches = self._device.interpreted_launches()
        taken = rival.sample(timer, count, seconds, compilations)
        if self._device.interpreted_launches() > launches:
            raise Failure("untimed", INTERPRETED)
        return taken

    def recheck(self, name: str, mode: str, config: str, is_timed: bool) -> Rechecked:
        """After it, the case cannot be sampled. Until it is done, no other may run."""
        rival, timer = self._rivals[name, mode, config]
        deadline = time.monotonic() + _STEP_S
        while not (is_done := rival.recheck(timer if is_timed else None)) and time.monotonic() < deadline:
            pass
        if is_done:
            del self._rivals[name, mode, config]
        return Rechecked(is_done, rival.rel_error)

    def profile(self, name: str, mode: str, config: str, label: str) -> None:
        self._rivals[name, mode, config][0].profile(label)

    def call_on_unseen_values(
        self, name: str, mode: str, config: str, count: int, after_right: Callable[[], None]
    ) -> None:
        unseen = functools.partial(unseen_draw, make_args=self._draw_again, seed_torch=self._device.seed)
        self._rivals[name, mode, config][0].call_on_unseen_values(count, unseen, after_right)

    def has_truth(self, mode: str) -> bool:
        truths = self._truths_for(mode)
        return truths is not None and not truths.by_draw[self._first].is_all_nan

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self._inputs.args

    def wrap(self, name: str, decorator: Callable[[Any], Any]) -> None:
        """Except where it gives the truth."""
        self._decorators[name] = decorator

    def _make_inputs(self, seed: int) -> Inputs:
        self._device.seed(seed)
        with self._device.torch_device:
            inputs = self._benchmark(**arguments_for(self._benchmark.make_inputs, self._params))
        if not isinstance(inputs, Inputs):
            raise BadInput(f"the benchmark must return farm.Inputs(...), not a {type(inputs).__name__}")
        return inputs

    def _draw_again(self, seed: int) -> tuple[Any, ...]:
        self._flags_before.apply()
        return self._make_inputs(seed).args

    def _rival(self, name: str, mode: str, config: str, truths: Truths | None) -> Rival:
        provider = self._provider(name, config)
        is_reference = name == self._benchmark.reference_name and not json.loads(config)
        provider = replace(provider, tolerance=self._tolerance(provider))
        call = _call(provider, mode, self._inputs.autocast, self._device)
        is_judged = truths and self.has_truth(mode)
        judge = (
            Judge(call, provider, truths, is_reference, not self._in_callers_process) if truths and is_judged else None
        )
        return Rival(call, judge, self._first, self._device, self._flags)

    def _provider(self, name: str, config: str) -> Provider:
        if name not in self._benchmark.providers:
            raise BadInput(unknown("provider", name, self._benchmark.providers))
        provider = self._benchmark.providers[name]
        if decorator := self._decorators.get(name):
            provider = replace(provider, function=decorator(provider.function))
        if not (settings := json.loads(config)):
            return provider
        return replace(provider, function=configured(provider.function, settings))

    def _tolerance(self, provider: Provider) -> float | None:
        return self._benchmark.tolerance if provider.tolerance is None else provider.tolerance

    def _truths_for(self, mode: str) -> Truths | None:
        return self._truths[1] if self._truths and self._truths[0] == _kind(mode) else None


def _call(provider: Provider, mode: str, dtype: torch.dtype | None, device: Device, with_autocast: bool = True) -> Call:
    autocast = functools.partial(torch.autocast, device.torch_device.type, dtype) if dtype and with_autocast else None
    return Call(provider, mode, autocast, device.seed)


def _kind(mode: str) -> str:
    return "backward" if mode in BACKWARD_MODES else mode
