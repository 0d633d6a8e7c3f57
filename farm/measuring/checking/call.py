"""One provider in one mode, on a draw of a group's inputs: the part that is timed, and the parts around it."""

import random
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from farm.api import BACKWARD_MODES, Provider
from farm.measuring.checking import trees
from farm.measuring.checking.arguments import Aliases, Arguments
from farm.measuring.checking.draws import Args, Draw
from farm.measuring.checking.outcome import Gradients, Outcome
from farm.measuring.checking.snapshot import Snapshot
from farm.measuring.protocol import Failure

Context = Callable[[], AbstractContextManager[Any]]


class Call:
    """`first` runs it for the check. Then `rebind`, `ready` and `run` make a sample, and `outcome` gives its result.

    Only the provider is differentiated in `run`. The chain rule through `finish` and `prepare` is applied around it.
    """

    def __init__(
        self, provider: Provider, mode: str, autocast: Context | None, seed: Callable[[int, bool], None]
    ) -> None:
        self.arguments = Arguments(provider.prepare, keep_grad=mode != "inference")
        self.has_lead_in, self.has_backward = mode == "bwd", mode in BACKWARD_MODES
        self.runs = 0
        self.nodes: set[str] | None = None  # a set gets the names in the graph of a backward pass
        self.before_dropping: Callable[[], bool] | None = None  # sees each result; says whether users' code ran
        self._provider, self._mode, self._autocast, self._seed = provider, mode, autocast or nullcontext, seed
        self._changed_inputs: Collection[str] | None = ()
        self._has_run = False
        self._args: Args = ()
        self._wanted: dict[str, torch.Tensor] = {}
        self._aliases: Aliases = {}  # for the next call
        self._given: Aliases = {}  # to the last
        self._output: Any = None
        self._gradients: tuple[torch.Tensor | None, ...] = ()
        self._upstream: dict[str, torch.Tensor] = {}  # by the place in the provider's own output
        self._through_finish: Gradients = {}

    def first(
        self,
        draw: Draw,
        changed_inputs: Collection[str] | None = (),
        around: AbstractContextManager[Any] | None = None,
        upstream_for: Callable[[str, torch.Tensor], torch.Tensor] | None = None,
    ) -> Outcome:
        """The outcome has the inputs at these places; with None, all that change. The provider runs inside `around`."""
        torch.set_grad_enabled(self._mode != "inference")
        self._draw, self._changed_inputs = draw, changed_inputs
        self._uses_python_random = True
        self._seed(draw.seed, True)
        self.arguments.take_from(draw)
        self._bind()
        state = random.getstate()
        with around or nullcontext():
            self._forward()
        self._uses_python_random = random.getstate() != state  # seeding it takes as long as a small call
        self.runs += 1
        if not self.has_backward:
            return self.outcome()
        if self.nodes is not None:
            self.nodes |= {node.name() for node in trees.graph_nodes(trees.tensors(self._output))}
        output, inputs = self._find_upstream(upstream_for or draw.upstream_gradient)
        with around or nullcontext():
            self._backward()
        return Outcome(output, inputs, self.outcome().gradients)

    def rebind(self) -> None:
        self._bind()  # first, since the card may still be busy with the last call
        if self._has_run and self.before_dropping and self.before_dropping():
            self._bind()
        self.drop_result()
        self.arguments.restore_structure()

    def ready(self) -> None:
        self.restore_memory()
        self.lead_in()

    def restore_memory(self) -> None:
        self.arguments.restore_memory()

    def lead_in(self) -> None:
        if self.has_lead_in:
            self._forward()  # anew each time, since a backward pass may overwrite what was saved for it

    def run(self) -> None:
        if not self.has_lead_in:
            self._forward()
        if self.has_backward:
            # Waking autograd's thread takes longer than most calls, and a model pays for that once, not at each layer.
            with torch.autograd.set_multithreading_enabled(False):
                self._backward()
        self._has_run, self.runs = True, self.runs + 1

    def outcome(self) -> Outcome:
        if not self.has_backward:
            return Outcome(self._finish(self._output), self.inputs_at(self._changed_inputs))
        gradients: Gradients = dict(zip(self._wanted, self._gradients, strict=True))
        if self._provider.prepare:
            gradients = self._through_prepare(gradients)
        for place, extra in self._through_finish.items():
            if extra is not None:
                gradients[place] = extra if (known := gradients.get(place)) is None else known + extra
        return Outcome(gradients=gradients, has_forward=False)

    def inputs_at(self, places: Collection[str] | None) -> dict[str, Any]:
        """As the last call left them. With None, all that it changed."""
        return self.arguments.inputs_at(places, self._given)

    @property
    def result(self) -> tuple[Any, ...]:
        """What `outcome` needs of the last `run`. A CUDA graph writes to the same tensors again."""
        return self._output, self._gradients, self._given

    def replayed(self, result: tuple[Any, ...]) -> None:
        (self._output, self._gradients, self._given), self._has_run, self.runs = result, True, self.runs + 1

    def raw_answer(self) -> list[Any]:
        """The leaves from which `outcome` follows, apart from changed inputs."""
        return list(self._gradients if self.has_backward else trees.leaves(self._output).values())

    def drop_result(self) -> None:
        self._output, self._gradients, self._given, self._has_run = None, (), {}, False

    def release_inputs(self) -> None:
        """Until the next `first`."""
        self.arguments = Arguments(self._provider.prepare, keep_grad=self._mode != "inference")
        self._args, self._wanted, self._aliases, self._upstream, self._through_finish = (), {}, {}, {}, {}
        self._draw = Draw((), Snapshot(), 0)

    def _bind(self) -> None:
        # So that a provider that draws random numbers can be checked.
        self._seed(self._draw.seed, self._uses_python_random)
        self._args, self._wanted, self._aliases = self.arguments.bound()

    def _forward(self) -> None:
        self._given = self._aliases
        with self._autocast():
            self._output = self._provider.function(*self._args)

    def _backward(self) -> None:
        outputs = trees.leaves(self._output)
        self._gradients = torch.autograd.grad(
            [outputs[place] for place in self._upstream],
            list(self._wanted.values()),
            list(self._upstream.values()),
            allow_unused=True,
        )

    def _finish(self, output: Any) -> Any:
        return self._provider.finish(output, *self.arguments.inputs) if self._provider.finish else output

    def _through_prepare(self, gradients: Gradients) -> Gradients:
        prepared, inputs = (trees.differentiable(tree) for tree in (self.arguments.prepared, self.arguments.inputs))
        reached = {place: gradient for place, gradient in gradients.items() if gradient is not None}
        distinct = {id(prepared[place]): (prepared[place], gradient) for place, gradient in reached.items()}
        found = _differentiate(list(distinct.values()), inputs)
        for place, gradient in reached.items():
            # A copy of a module has no history that leads back, but its parameters stand in the same places.
            is_copy = isinstance(prepared[place], torch.nn.Parameter) and place in inputs and found[place] is None
            if is_copy and inputs[place].shape == gradient.shape:
                found[place] = gradient
        given = trees.differentiable(self._draw.args)  # `prepare` may have converted a module in place
        return {place: one if one is None else one.to(given.get(place, one).dtype) for place, one in found.items()}

    def _find_upstream(self, upstream_for: Callable[[str, torch.Tensor], torch.Tensor]) -> tuple[Any, dict[str, Any]]:
        """Carries the upstream gradient back through `finish`. Returns copies of its output and of changed inputs."""
        inputs = trees.differentiable(self.arguments.inputs)
        if not inputs:
            raise Failure("error", f"{self._mode} needs an input with requires_grad=True, and the benchmark makes none")
        raw = trees.fresh_leaves(self._output)
        finished = self._finish(raw)
        seeds = {place: (one, upstream_for(place, one)) for place, one in trees.differentiable(finished).items()}
        if self._provider.finish:
            distinct = {id(one): (place, one) for place, one in trees.differentiable(raw).items()}
            reached = _differentiate(list(seeds.values()), dict(distinct.values()))
            self._upstream = {place: gradient for place, gradient in reached.items() if gradient is not None}
            self._through_finish = _differentiate(list(seeds.values()), inputs)
        else:
            self._upstream = {place: gradient for place, (_, gradient) in seeds.items()}
        if not self._upstream or not self._wanted:
            raise Failure("error", "its output has no gradient; make it a torch.autograd.Function, or leave out bwd")
        self.arguments.protect(self._upstream.values())
        return trees.copies((finished, self.inputs_at(self._changed_inputs)))


def _differentiate(seeds: list[tuple[torch.Tensor, torch.Tensor]], wanted: dict[str, torch.Tensor]) -> Gradients:
    if not seeds or not wanted:
        return dict.fromkeys(wanted)
    outputs, upstream = zip(*seeds, strict=True)
    found = torch.autograd.grad(outputs, list(wanted.values()), upstream, retain_graph=True, allow_unused=True)
    return dict(zip(wanted, found, strict=True))
