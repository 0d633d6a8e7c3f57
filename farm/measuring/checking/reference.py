"""Runs the reference on a draw, as it is and on finer inputs."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from farm.api import Benchmark
from farm.measuring.checking import expected, kinks, saturation, storages, trees
from farm.measuring.checking.call import Call
from farm.measuring.checking.draws import Draw
from farm.measuring.checking.expected import ChangedRows, Precision
from farm.measuring.checking.floats import FLOORS, TF32_FLOOR, Floats
from farm.measuring.checking.outcome import Outcome
from farm.measuring.checking.truth import Truth
from farm.measuring.compat import torch_internals
from farm.measuring.devices import Device, is_out_of_memory
from farm.measuring.flags import Flags

_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_CONVOLUTIONS = ("convolution", "_convolution", "cudnn_convolution", "_cudnn_rnn")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "addbmm", "_addmm_activation")


@dataclass
class Habits:
    """What the reference was seen to do, on any draw."""

    is_coarse: bool = False  # it ran out of memory on finer inputs
    adds_to_inputs: bool = False  # as a cache, or as part of the answer
    grows_inputs: bool = False  # as part of the answer
    writes_padding: bool = False


@dataclass(frozen=True)
class Reference:
    benchmark: Benchmark
    make_call: Callable[[bool], Call]  # with autocast, or without
    autocast: torch.dtype | None
    device: Device
    flags: Flags

    def find_truth(self, draw: Draw, habits: Habits, is_rough: bool, is_last_try: bool) -> Truth:
        """A rough truth does without the finer inputs."""
        dtypes = {tensor.dtype for tensor in trees.tensors(draw.args)} | ({self.autocast} if self.autocast else set())
        # An fp8 input is exact in the type that it is multiplied in, so it earns no allowance.
        floor = max((FLOORS.get(dtype, 0.0) for dtype in dtypes), default=0.0)
        arithmetic = _Arithmetic()
        is_watched = not floor or (floor < TF32_FLOOR and self.device.torch_device.type == "cuda")
        call = self.make_call(True)
        nodes = set[str]()
        call.nodes = None if is_rough else nodes
        with self._turn(call, self.flags, habits):
            own = call.first(draw, None, arithmetic if is_watched else None)
            habits.adds_to_inputs |= call.arguments.has_additions()
            originals = {place: call.arguments.original_at(place) for place in own.inputs}
            added = [place for place in own.inputs if call.arguments.is_addition(place)]
            own = _aliases(self._compacted(own, originals))
            own = _kept(own, call, self.device)
        own = replace(
            own, before={place: one for place, one in originals.items() if one is not None and storages.is_plain(one)}
        )
        del call
        try:
            finer = None if is_rough else self._on_finer_inputs(draw, own, dtypes)
        except Exception as error:
            habits.is_coarse |= is_out_of_memory(error)
            if self.device.fault() or (is_out_of_memory(error) and not is_last_try):
                raise
            finer = None  # the reference cannot take finer inputs, so it counts as it is
        floor = max(floor, TF32_FLOOR if arithmetic.may_use_tf32 else 0)
        is_fp8 = any(dtype.is_floating_point and dtype.itemsize == 1 for dtype in dtypes)
        before_quantising = max(floor, FLOORS[torch.float16] * is_fp8, FLOORS[torch.float32] * arithmetic.has_floats)
        tolerances = (self.benchmark.tolerance, *(one.tolerance for one in self.benchmark.providers.values()))
        strictest = min((one for one in tolerances if one is not None), default=math.inf)
        truth = Truth(own, finer, Precision(floor, before_quantising, strictest), self.benchmark.compare)
        truth.added_inputs = added
        with suppress(torch.OutOfMemoryError):
            if finer and any(map(kinks.NODES.match, nodes)):
                for trial in range(kinks.trials_for(trees.tensors(draw.args))):
                    _allow(
                        Floats.allow_for_kinks, truth, self._on_finer_inputs(draw, own, dtypes, (floor / 2.5, trial))
                    )
            if finer and any(map(saturation.NODES.match, nodes)):
                rounding = saturation.RoundedSums(floor / 4)
                _allow(Floats.allow_for_rounding, truth, self._on_finer_inputs(draw, own, dtypes, around=rounding))
        return truth

    def _on_finer_inputs(
        self,
        draw: Draw,
        own: Outcome,
        dtypes: set[torch.dtype],
        nudge: tuple[float, int] | None = None,
        around: AbstractContextManager[Any] | None = None,
    ) -> Outcome | None:
        floating = {dtype for dtype in dtypes if dtype in FLOORS or dtype in _FP8}
        if floating <= {torch.float64, torch.complex128}:
            return None
        finer = torch.float32 if any(dtype.itemsize < 4 for dtype in floating) else torch.float64

        def finer_than(dtype: torch.dtype) -> torch.dtype | None:
            if dtype not in floating:
                return None
            wider = finer if dtype.itemsize < 4 else torch.promote_types(dtype, finer)
            return None if wider == dtype else wider

        own_outputs = trees.leaves(own.output)

        def upstream(place: str, output: torch.Tensor) -> torch.Tensor:
            return draw.upstream_gradient(place, own_outputs[place]).to(output.dtype)

        call = self.make_call(False)
        with self._turn(call, self.flags.without_tf32(), Habits()):
            args = storages.moved(draw.args, finer_than)
            if nudge:
                kinks.nudge((one for one in trees.differentiable(args).values() if _is_plain_real(one)), *nudge)
            found = call.first(replace(draw, args=args), own.inputs, around, upstream)
            found = replace(found, inputs={place: _like(own.inputs[place], one) for place, one in found.inputs.items()})
            found = _aliases(found)
            return _kept(found, call, self.device)

    def _compacted(self, outcome: Outcome, originals: dict[str, torch.Tensor | None]) -> Outcome:
        inputs, returned = dict(outcome.inputs), {_identity(one) for one in trees.tensors(outcome.output)}
        for place, after in outcome.inputs.items():
            before = originals[place]
            if self.benchmark.compare or before is None or not isinstance(after, torch.Tensor):
                continue
            is_alike = (
                all(map(storages.is_plain, (after, before)))
                and storages.layout(after)[:3] == storages.layout(before)[:3]
            )
            if is_alike and after.dim() and not after.is_complex() and _identity(after) not in returned:
                rows = expected.changed_rows(after, before)
                if 2 * rows.sum() < rows.numel():
                    inputs[place] = ChangedRows(rows, expected.take_rows(after, rows), before)
        return replace(outcome, inputs=inputs)

    @contextmanager
    def _turn(self, call: Call, flags: Flags, habits: Habits) -> Iterator[None]:
        call.arguments.is_repeated, call.arguments.undoes_additions = False, True
        flags.apply()
        try:
            yield
            self.device.synchronize()
        finally:
            if not self.device.fault():
                habits.writes_padding |= call.arguments.tidy_up() is not None


class _Arithmetic(torch_internals.OperatorMode):
    """Notes what kind of arithmetic the reference asks of torch."""

    may_use_tf32 = has_floats = False

    def on_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, name = operator(*args, **kwargs), operator.__name__.partition(".")[0]
        self.has_floats |= isinstance(result, torch.Tensor) and result.dtype in FLOORS
        if name in _CONVOLUTIONS + _PRODUCTS and args[0].is_cuda and args[0].dtype == torch.float32:
            cudnn: Any = torch.backends.cudnn
            library = torch.backends.cuda.matmul if name in _PRODUCTS else cudnn.rnn if "rnn" in name else cudnn.conv
            self.may_use_tf32 |= library.fp32_precision == "tf32"
        return result


def _allow(allowance: Callable[[Floats, torch.Tensor], None], truth: Truth, disturbed: Outcome | None) -> None:
    for place, gradient in disturbed.gradients.items() if disturbed else ():
        rule = truth.parts[f"gradient of input{place}"].rule
        if isinstance(rule, Floats) and gradient is not None and storages.is_plain(gradient):
            allowance(rule, gradient)


def _is_plain_real(tensor: torch.Tensor) -> bool:
    return storages.is_plain(tensor) and tensor.is_floating_point()


def _like(own: Any, finer: Any) -> Any:
    return replace(own, values=expected.take_rows(finer, own.rows)) if isinstance(own, ChangedRows) else finer


def _identity(tensor: torch.Tensor) -> Any:
    return (tensor.data_ptr(), *storages.layout(tensor)) if storages.is_plain(tensor) else id(tensor)


def _mapped(function: Callable[[torch.Tensor], torch.Tensor], outcome: Outcome) -> Outcome:
    compact = {place: one for place, one in outcome.inputs.items() if isinstance(one, ChangedRows)}
    whole = {place: None if place in compact else one for place, one in outcome.inputs.items()}
    output, inputs, gradients = trees.map_tensors(function, (outcome.output, whole, outcome.gradients), isolate=True)
    return Outcome(output, inputs | compact, gradients)


def _aliases(outcome: Outcome) -> Outcome:
    """Without history, and with one tensor for equal views."""
    known: dict[Any, torch.Tensor] = {}
    return _mapped(lambda tensor: known.setdefault(_identity(tensor), tensor.data), outcome)


def _kept(aliases: Outcome, call: Call, device: Device) -> Outcome:
    """Copies whatever lies in memory that someone else still holds, such as an input or a workspace."""
    call.drop_result()
    device.release_huge_blocks()

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        is_whole = storages.is_plain(tensor) and tensor.nbytes == tensor.untyped_storage().nbytes()
        return tensor if is_whole and torch_internals.is_sole_owner(tensor) else tensor.clone()

    return _mapped(keep, aliases)
