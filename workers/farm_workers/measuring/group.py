"""A group as the measuring process holds it: its inputs, the truth, and each rival's call."""

import functools
import gc
import json
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from farm.api import BACKWARD_MODES, Benchmark, Inputs, Provider
from farm.errors import BadInput, unknown
from farm_workers import warning_texts
from farm_workers.measuring import nests
from farm_workers.measuring.arguments import arguments_for
from farm_workers.measuring.call import Call, Outcome
from farm_workers.measuring.comparison import FLOORS, Truth
from farm_workers.measuring.devices import Device, is_out_of_memory
from farm_workers.measuring.flags import Flags
from farm_workers.measuring.protocol import Checked, Failure, Loaded, Round
from farm_workers.measuring.snapshot import Snapshot
from farm_workers.measuring.timers import Timer

INTERPRETED = "it ran in Triton's interpreter; timing it needs a GPU"
_SLOW_CALL_S = 0.01
_LEFT_OUT_OF_GRAPH = ". A CUDA graph leaves out a kernel that is not launched on torch's current stream"


@dataclass
class _Rival:
    call: Call
    timer: Timer
    truth: Truth | None
    flags: Flags  # as the provider left them
    allocated_bytes: int  # by its first call
    is_slow: bool  # its first round is judged too, so that it needs no other for that


class Group:
    def __init__(self, benchmark: Benchmark, params: dict[str, Any], seed: int, device: Device) -> None:
        self._benchmark, self._seed, self._device = benchmark, seed, device
        self._reseed = functools.partial(device.seed, seed)
        self._reseed()
        with device.torch_device:
            self._inputs = benchmark(**arguments_for(benchmark.make_inputs, params))
        if not isinstance(self._inputs, Inputs):
            raise BadInput(f"the benchmark must return farm.Inputs(...), not a {type(self._inputs).__name__}")
        device.synchronize()
        self._flags = Flags.capture()
        self._shared = Snapshot(nests.tensors(self._inputs.args))
        self._upstream: dict[tuple[str, torch.Size, torch.dtype], torch.Tensor] = {}
        self._truth: tuple[str, Truth] | None = None
        self._truth_is_coarse = False
        self._rivals: dict[tuple[str, str, str], _Rival] = {}

    def describe(self) -> Loaded:
        checked = [name for name, provider in self._benchmark.providers.items() if provider.check]
        dtype = min((one for one in self._dtypes() if one in FLOORS), key=lambda one: one.itemsize, default=None)
        dtype_name = str(dtype).removeprefix("torch.") if dtype and dtype.is_floating_point else None
        return Loaded(self._benchmark.reference_name, checked, self._inputs.bytes, self._inputs.flops, dtype_name)

    def rehearse(self, name: str, mode: str, config: str) -> None:
        """Makes the first call, and nothing of its answer."""
        call = self._call(self._provider(name, config), mode)
        with self._turn(call, self._flags):
            call.first()

    def find_truth(self, mode: str, is_last_try: bool) -> None:
        """Rivals in other modes are let go, since a worker takes the modes one after another."""
        self._rivals.clear()
        if self._truth_for(mode):
            return
        self._truth, self._truth_is_coarse = None, False
        reference = self._benchmark.providers[self._benchmark.reference_name or ""]
        own = self._kept_outcome(self._call(reference, mode), self._flags)
        try:
            precise = self._precise_outcome(reference, mode, own)
        except Exception as error:
            self._truth_is_coarse = is_out_of_memory(error)
            if self._device.fault() or (self._truth_is_coarse and not is_last_try):
                raise
            precise = None  # the reference cannot take finer inputs, so it counts as it is
        self._truth = (_kind(mode), Truth(own, precise, self._dtypes(), self._benchmark.tolerance))

    def check(self, name: str, mode: str, config: str, timer: str, cache: str) -> Checked:
        provider = self._provider(name, config)
        call = self._call(provider, mode)
        truth = self._truth_for(mode) if provider.check else None
        launches = self._device.interpreted_launches()
        if truth:
            self._device.poison_free_memory(truth.output_bytes)
        with self._turn(call, self._flags):
            handed_out, started = self._device.bytes_handed_out(), time.perf_counter()
            with self._device.poisoning_allocations():
                outcome = call.first()
            self._device.synchronize()
            first_call_s = time.perf_counter() - started
            flags, allocated = Flags.capture(), self._device.bytes_handed_out() - handed_out
            error = truth.judge(outcome) if truth else None
        self._rivals[name, mode, config] = _Rival(
            call, self._device.make_timer(timer, cache), truth, flags, allocated, first_call_s > _SLOW_CALL_S
        )
        was_interpreted = self._device.interpreted_launches() > launches
        return Checked(truth is not None, error, first_call_s, INTERPRETED if was_interpreted else None)

    def sample(
        self,
        name: str,
        mode: str,
        config: str,
        count: int,
        seconds: float,
        compilations: Callable[[], int],
        may_be_last: bool = True,
    ) -> Round:
        rival = self._rivals[name, mode, config]
        launches = self._device.interpreted_launches()
        truth = rival.truth if may_be_last or rival.is_slow else None
        if truth:
            self._device.poison_free_memory(truth.output_bytes, rival.allocated_bytes)
        with self._turn(rival.call, rival.flags), _no_garbage_collection():
            self._device.start_counting_memory()
            taken = _take_round(rival, count, seconds, compilations)
            taken.peak_memory_bytes = self._device.peak_memory()
            taken.was_judged = truth is rival.truth
            try:
                taken.rel_error = truth.judge(rival.call.outcome()) if truth else None
            except Failure as wrong:
                wrong.detail = f"right at first, but not in a timed call: {wrong.detail}"
                wrong.detail += _LEFT_OUT_OF_GRAPH if taken.timer == "graph" else ""
                raise
        if self._device.interpreted_launches() > launches:
            raise Failure("untimed", INTERPRETED)
        taken.warnings += [warning_texts.CHANGES_INPUTS] if rival.call.changes_inputs else []
        taken.warnings += [warning_texts.COARSE_TRUTH] if rival.truth and self._truth_is_coarse else []
        return taken

    def call_again(self, name: str, mode: str, config: str, around: AbstractContextManager[None]) -> None:
        """Only the part that a sample would time runs inside `around`."""
        rival = self._rivals[name, mode, config]
        with self._turn(rival.call, rival.flags):
            rival.call.rebind()
            rival.call.ready()
            self._device.synchronize()
            with around:
                rival.call.run()
                self._device.synchronize()

    @contextmanager
    def _turn(self, call: Call, flags: Flags) -> Iterator[None]:
        flags.apply()
        self._reseed()
        try:
            yield
            self._device.synchronize()
        finally:
            if not self._device.fault():
                call.tidy_up()

    def _provider(self, name: str, config: str) -> Provider:
        if name not in self._benchmark.providers:
            raise BadInput(unknown("provider", name, self._benchmark.providers))
        provider = self._benchmark.providers[name]
        if not (settings := json.loads(config)):
            return provider
        tuned = functools.partial(provider.function, **arguments_for(provider.function, settings))
        return replace(provider, function=tuned)

    def _dtypes(self) -> list[torch.dtype]:
        given = [tensor.dtype for tensor in nests.tensors(self._inputs.args)]
        return [self._inputs.autocast, *given] if self._inputs.autocast else given

    def _call(self, provider: Provider, mode: str) -> Call:
        dtype, device = self._inputs.autocast, self._device.torch_device
        autocast = functools.partial(torch.autocast, device.type, dtype) if dtype else None
        # Not a bound method: a cycle through this group would keep its tensors after it is let go.
        upstream = functools.partial(_upstream_gradient, self._upstream, self._shared, self._seed)
        return Call(provider, mode, self._inputs.args, self._shared, autocast, upstream, self._reseed)

    def _kept_outcome(self, call: Call, flags: Flags) -> Outcome:
        with self._turn(call, flags):
            outcome = call.first()
            self._device.release_huge_blocks()
            return Outcome(nests.copies(outcome.output), nests.copies(outcome.gradients))

    def _precise_outcome(self, reference: Provider, mode: str, own: Outcome) -> Outcome | None:
        floating = {tensor.dtype for tensor in nests.tensors(self._inputs.args) if tensor.dtype in FLOORS}
        is_narrow = self._inputs.autocast is not None or any(dtype.itemsize < 4 for dtype in floating)
        finer = torch.float32 if is_narrow else torch.float64
        if not floating or (floating <= {torch.float64, torch.complex128} and not is_narrow):
            return None

        def widen(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.dtype not in FLOORS:
                return tensor
            dtype = finer if tensor.dtype.itemsize < 4 else torch.promote_types(tensor.dtype, finer)
            return tensor.detach().to(dtype).requires_grad_(tensor.requires_grad)

        own_outputs = dict(nests.leaves(own.output))

        def upstream(place: str, output: torch.Tensor) -> torch.Tensor:
            rounded = _upstream_gradient(self._upstream, self._shared, self._seed, place, own_outputs[place])
            return rounded.to(output.dtype)

        inputs = nests.map_tensors(widen, self._inputs.args)
        call = Call(reference, mode, inputs, self._shared, None, upstream, self._reseed, is_repeated=False)
        return self._kept_outcome(call, self._flags.without_tf32())

    def _truth_for(self, mode: str) -> Truth | None:
        return self._truth[1] if self._truth and self._truth[0] == _kind(mode) else None


def _take_round(rival: _Rival, count: int, seconds: float, compilations: Callable[[], int]) -> Round:
    """A round in which something was compiled is taken again, once."""
    for warnings in ([], [warning_texts.COMPILES_LATE]):
        before = compilations()
        taken = rival.timer.take(rival.call, count, seconds)
        if compilations() == before:
            taken.warnings += warnings
            return taken
    taken.warnings.append(warning_texts.KEEPS_COMPILING)
    return taken


def _kind(mode: str) -> str:
    return "backward" if mode in BACKWARD_MODES else mode


def _upstream_gradient(
    made: dict[Any, torch.Tensor], shared: Snapshot, seed: int, place: str, output: torch.Tensor
) -> torch.Tensor:
    """Random, and the same for every rival. Zeros or ones would run faster, and hide mistakes."""
    key = (place, output.shape, output.dtype)
    if key not in made:
        generator = torch.Generator(output.device).manual_seed(zlib.crc32(f"{seed} upstream {place}".encode()))
        drawn_as = output.dtype if output.is_complex() else torch.float32
        values = torch.randn(output.shape, generator=generator, dtype=drawn_as, device=output.device).to(output.dtype)
        made[key] = values if output.layout == torch.strided else values.sparse_mask(output.detach())
        shared.add([made[key]])
    return made[key]


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
