"""One provider in one mode, on a group's inputs: the part that is timed, and the parts around it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from farm.api import BACKWARD_MODES, Provider
from farm_workers.measuring import nests
from farm_workers.measuring.protocol import Failure
from farm_workers.measuring.snapshot import Snapshot

Gradients = dict[str, torch.Tensor | None]  # by the input's place


@dataclass(frozen=True)
class Outcome:
    """What a call gave, in the reference's form."""

    output: Any
    gradients: Gradients | None = None
    has_output: bool = True

    def parts(self) -> dict[str, Any]:
        output = nests.leaves(self.output, "output") if self.has_output else ()
        return dict(output) | {f"gradient of input{place}": one for place, one in (self.gradients or {}).items()}


class Call:
    """`first` runs it for the check. Then `rebind`, `ready` and `run` make a sample, and `outcome` gives its result.

    Only the provider is differentiated in `run`. The chain rule through `finish` and `prepare` is applied around it.
    """

    def __init__(
        self,
        provider: Provider,
        mode: str,
        inputs: tuple[Any, ...],
        shared: Snapshot,
        autocast: Callable[[], AbstractContextManager[Any]] | None,
        upstream_for: Callable[[str, torch.Tensor], torch.Tensor],
        reseed: Callable[[], None],
        is_repeated: bool = True,
    ) -> None:
        self.changes_inputs = False
        self.has_lead_in = mode == "bwd"
        self._provider, self._mode, self._shared = provider, mode, shared
        self._autocast = autocast or nullcontext
        self._upstream_for, self._reseed = upstream_for, reseed
        self._inputs = nests.fresh_leaves(inputs, keep_grad=mode != "inference")
        self._own = Snapshot()  # of what `prepare` and `finish` made
        self._is_repeated = is_repeated
        self._needs_restoring = False
        self._output: Any = None
        self._gradients: tuple[torch.Tensor | None, ...] = ()
        self._upstream: dict[str, torch.Tensor] = {}  # by the place in the provider's own output
        self._through_finish: Gradients = {}

    def first(self) -> Outcome:
        torch.set_grad_enabled(self._mode != "inference")
        self._prepared = self._provider.prepare(*self._inputs) if self._provider.prepare else self._inputs
        if not isinstance(self._prepared, tuple | list):
            self._prepared = (self._prepared,)
        self._protect(nests.tensors(self._prepared))
        self._bind()
        self._forward()
        if self._mode not in BACKWARD_MODES:
            return self.outcome()
        output = self._find_upstream()
        self._backward()
        return Outcome(output, self.outcome().gradients)

    def rebind(self) -> None:
        self.drop_result()
        self._bind()

    def ready(self) -> None:
        self.restore()
        self.lead_in()

    def restore(self) -> None:
        if self._needs_restoring:
            self._own.restore()
            self._shared.restore()

    def lead_in(self) -> None:
        if self.has_lead_in:
            self._forward()  # anew each time, since a backward pass may overwrite what was saved for it

    def run(self) -> None:
        if not self.has_lead_in:
            self._forward()
        if self._mode in BACKWARD_MODES:
            # Waking autograd's thread takes longer than most calls, and a model pays for that once, not at each layer.
            with torch.autograd.set_multithreading_enabled(False):
                self._backward()

    def outcome(self) -> Outcome:
        """After a backward pass there are only gradients, since it may have overwritten the output."""
        if self._mode not in BACKWARD_MODES:
            return Outcome(self._finish(self._output))
        prepared = nests.differentiable(self._prepared)
        gradients: Gradients = dict(zip(self._wanted, self._gradients, strict=True))
        if self._provider.prepare:
            reached = {place: gradient for place, gradient in gradients.items() if gradient is not None}
            distinct = {id(prepared[place]): (prepared[place], gradient) for place, gradient in reached.items()}
            gradients = _differentiate(list(distinct.values()), nests.differentiable(self._inputs))
        for place, extra in self._through_finish.items():
            if extra is not None:
                gradients[place] = extra if (known := gradients.get(place)) is None else known + extra
        return Outcome(None, gradients, has_output=False)

    @property
    def result(self) -> tuple[Any, ...]:
        """What `outcome` needs of the last `run`. A CUDA graph writes to the same tensors again."""
        return self._output, self._gradients

    @result.setter
    def result(self, result: tuple[Any, ...]) -> None:
        self._output, self._gradients = result

    def drop_result(self) -> None:
        self.result = None, ()

    def tidy_up(self) -> None:
        """Leaves the inputs as they were, and learns whether later samples must restore them."""
        self.drop_result()
        if self._shared.has_changed():
            self._shared.restore()
            self.changes_inputs = self._needs_restoring = True
        if self._own.has_changed():
            self._own.restore()
            self._needs_restoring = True

    def _protect(self, tensors: list[torch.Tensor]) -> None:
        if self._is_repeated:
            self._own.add(tensors, self._shared)

    def _bind(self) -> None:
        self._reseed()  # so that a provider that draws random numbers can be checked
        self._arguments = nests.fresh_leaves(self._prepared)
        self._wanted = nests.differentiable(self._arguments) if self._mode in BACKWARD_MODES else {}

    def _forward(self) -> None:
        with self._autocast():
            self._output = self._provider.function(*self._arguments)

    def _backward(self) -> None:
        outputs = dict(nests.leaves(self._output))
        self._gradients = torch.autograd.grad(
            [outputs[place] for place in self._upstream],
            list(self._wanted.values()),
            list(self._upstream.values()),
            allow_unused=True,
        )

    def _finish(self, output: Any) -> Any:
        return self._provider.finish(output, *self._inputs) if self._provider.finish else output

    def _find_upstream(self) -> Any:
        """Carries the group's upstream gradient back through `finish`. Returns a copy of the finished output."""
        inputs = nests.differentiable(self._inputs)
        if not inputs:
            raise Failure("error", f"{self._mode} needs an input with requires_grad=True, and the benchmark makes none")
        raw = nests.fresh_leaves(self._output)
        finished = self._finish(raw)
        seeds = {place: (one, self._upstream_for(place, one)) for place, one in nests.differentiable(finished).items()}
        if self._provider.finish:
            distinct = {id(one): (place, one) for place, one in nests.differentiable(raw).items()}
            reached = _differentiate(list(seeds.values()), dict(distinct.values()))
            self._upstream = {place: gradient for place, gradient in reached.items() if gradient is not None}
            self._through_finish = _differentiate(list(seeds.values()), inputs)
        else:
            self._upstream = {place: gradient for place, (_, gradient) in seeds.items()}
        if not self._upstream or not self._wanted:
            raise Failure("error", "its output has no gradient; make it a torch.autograd.Function, or leave out bwd")
        self._protect(list(self._upstream.values()))
        return nests.copies(finished)


def _differentiate(seeds: list[tuple[torch.Tensor, torch.Tensor]], wanted: dict[str, torch.Tensor]) -> Gradients:
    if not seeds or not wanted:
        return dict.fromkeys(wanted)
    outputs, upstream = zip(*seeds, strict=True)
    found = torch.autograd.grad(outputs, list(wanted.values()), upstream, retain_graph=True, allow_unused=True)
    return dict(zip(wanted, found, strict=True))
