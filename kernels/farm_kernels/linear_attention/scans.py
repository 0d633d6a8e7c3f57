"""Launching a scan. Every chunked pass, forward or backward, is one.

With few heads and long sequences there are too few programs, so sequences are cut into spans. One pass finds
what each span adds to the state, a small one carries the state over the spans, and then the spans run in parallel.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from farm_kernels.launching import INTERPRETED, card_of, cdiv
from farm_kernels.linear_attention.access import engine_serves, state_source, token_source
from farm_kernels.linear_attention.chunk_scan import carry_over_spans, chunk_scan
from farm_kernels.linear_attention.configs import Config, chunk_size, config_for, wide_config
from farm_kernels.linear_attention.cuda_scan import Tensors, launch_scan
from farm_kernels.linear_attention.inputs import transposed
from farm_kernels.linear_attention.sequences import Sequences, sum_of_parts
from farm_kernels.linear_attention.tiles import precision_of
from farm_kernels.linear_attention.wide_operands import wide_operands
from farm_kernels.linear_attention.wide_scan import wide_scan
from farm_kernels.replaying import is_aligned, launch

_FEWEST_CHUNKS_IN_SPAN, _FEWEST_CHUNKS_IN_HALF = 4, 32


class _Spans(NamedTuple):
    length: int
    starts: torch.Tensor | None  # the state on entering each
    ends: torch.Tensor | None  # to be filled in


@dataclass(frozen=True)
class Scan:
    """Keys and values entering a state that decays by `g`, or with no `g`, as retention does. `scan_of` makes one."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    g: torch.Tensor | None  # in a wide scan, this and q, k and `scores` are those of `Operands`
    initial: torch.Tensor | None
    sequences: Sequences
    scale: float
    may_split: bool
    wide: Config | None = None
    scores: torch.Tensor | None = None
    reverse: bool = False

    def flowing_back(self, do: torch.Tensor, dfinal: torch.Tensor | None) -> "Scan":
        """The scan whose outputs are the gradients of v."""
        if self.wide and not is_aligned(do):  # as the engine needs it
            do = do.clone()
        return replace(self, q=self.k, k=self.q, v=do, initial=dfinal, reverse=True)

    def outputs(self, final: torch.Tensor | None = None, states: torch.Tensor | None = None) -> torch.Tensor:
        """Also fills in the final state, and the state on entering each chunk, if they are given."""
        config = self._outputs_config(keeps_states=states is not None)
        return self._outputs(config, self._spans(self._span(config, has_output=True), final), states)

    def outputs_with_transposed(self, other: "Scan", final: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        """And those of a scan whose states are the transposes of its own, so that one extra pass serves both."""
        own, others = self._outputs_config(), other._outputs_config()
        spans = self._spans(min(self._span(own, has_output=True), other._span(others, has_output=True)), final)
        return self._outputs(own, spans), other._outputs(others, _Spans(spans.length, transposed(spans.starts), None))

    def new_states(self) -> torch.Tensor:
        """For each chunk and head, [panels, keys, a panel's values]. In panels of 64, a tile lies in one piece."""
        heads, key_size, value_size = *self.k.shape[2:], self.v.shape[3]
        count = self.sequences.slots(chunk_size(self.k.dtype)) * heads
        width = 64 if self.wide and self.wide.in_cuda else value_size
        dtype = torch.bfloat16 if self.k.dtype == torch.bfloat16 else torch.float32
        return self.k.new_empty((count, cdiv(value_size, width), key_size, width), dtype=dtype)

    def record_states(self, states: torch.Tensor) -> None:
        config = self._states_config()
        self._launch(config, self._spans(self._span(config, has_output=False), None), states=states)

    def _outputs_config(self, keeps_states: bool = False) -> Config:
        kernel = "retention" if self.g is None else "gated with states" if keeps_states else "gated"
        return self.wide or config_for(kernel, self.k, self.v, self.g)

    def _states_config(self) -> Config:
        """With no outputs, a program need not see all keys."""
        if self.wide:
            return replace(self.wide, tiles=1)
        return config_for("retention" if self.g is None else "states", self.k, self.v, self.g)

    def _outputs(self, config: Config, spans: _Spans, states: torch.Tensor | None = None) -> torch.Tensor:
        o = self.sequences.new_output(self.v, parts=cdiv(self.k.shape[-1], config.tiles * config.keys))
        self._launch(config, spans, q=self.q, o=o, states=states)
        return sum_of_parts(o, self.v)

    def _span(self, config: Config, has_output: bool) -> int:
        """In tokens. It is longer than the sequences if they are to stay whole."""
        chunk, length = chunk_size(self.k.dtype), self.sequences.length
        room = config.resident * card_of(self.k.device).multiprocessors
        spans_wanted = max(1, room // (self.sequences.count * self._programs_in_span(config)))
        span = max(cdiv(length, chunk * spans_wanted), _FEWEST_CHUNKS_IN_SPAN) * chunk
        # A step of the extra pass is shorter than one with outputs, so for those even two spans pay.
        two_pay = has_output and span >= _FEWEST_CHUNKS_IN_HALF * chunk
        return span if self.may_split and length > (span if two_pay else 2 * span) else (length // chunk + 1) * chunk

    def _programs_in_span(self, config: Config) -> int:
        heads, key_size, value_size = *self.k.shape[2:], self.v.shape[3]
        return heads * cdiv(key_size, config.tiles * config.keys) * cdiv(value_size, config.values)

    def _spans(self, span: int, final: torch.Tensor | None) -> _Spans:
        if span > self.sequences.length:
            return _Spans(span, self.initial, final)
        heads, key_size, value_size = shape = (*self.k.shape[2:], self.v.shape[3])
        states = self.k.new_empty((self.sequences.slots(span), *shape), dtype=torch.float32)
        decays = states.new_empty(states.shape[:-1])
        self._launch(self._states_config(), _Spans(span, None, states), decays=decays)
        launch(
            carry_over_spans,
            (self.sequences.count * heads * cdiv(key_size * value_size, 512),),
            *(states, decays, self.initial, final, *self.sequences.arguments, span, *shape, 512, self.reverse),
        )
        return _Spans(span, states, None)

    def _launch(
        self,
        config: Config,
        spans: _Spans,
        q: torch.Tensor | None = None,
        o: torch.Tensor | None = None,
        states: torch.Tensor | None = None,
        decays: torch.Tensor | None = None,
    ) -> None:
        (batch, _, heads, key_size), (span, initial, final) = self.k.shape, spans
        chunk = chunk_size(self.k.dtype)
        programs = self.sequences.slots(span) * self._programs_in_span(config)
        if config.in_cuda:
            tensors = Tensors(q, self.k, self.g, self.scores, self.v, o, states, initial, final, decays)
            launch_scan(tensors, programs, config.keys, span, self.scale, self.reverse)
            return
        by_engine = config.by_engine and engine_serves((q, self.k, self.v, self.g), self.sequences.bounds)
        keyed = [token_source(one, chunk, config.keys, by_engine) for one in (q, self.k)]
        valued = (token_source(one, chunk, config.values, by_engine) for one in (self.v, o))
        if self.wide:
            kernel, own = wide_scan, {"TILES": config.tiles}
            decaying = [self.g, token_source(None if q is None else self.scores, chunk, chunk, by_engine)]
        else:
            # With Triton 3.6 on Hopper, the fast walk's outputs come out wrong in TF32.
            kernel, own = chunk_scan, {"TRIES_FAST": self.k.dtype == torch.bfloat16 or INTERPRETED}
            decaying = [token_source(self.g, chunk, config.keys, by_engine)]
        launch(
            kernel,
            (programs,),
            *(*keyed, *decaying, *valued, state_source(states, config.keys, config.values, by_engine)),
            *(initial, final, decays, *self.sequences.arguments, span, batch, self.scale),
            *(heads, key_size, self.v.shape[3], chunk, config.keys, config.values, self.reverse),
            *(precision_of(self.k.dtype), config.stages),
            **own,
            num_warps=config.warps,
        )


def scan_of(
    inputs: tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None],
    initial: torch.Tensor | None,
    sequences: Sequences,
    scale: float,
    may_split: bool,
) -> Scan:
    """The wide scan has no registers for pointers, so it needs the engine."""
    q, k, v, g = inputs
    wide = wide_config(k, v, is_gated=g is not None) if engine_serves(inputs, sequences.bounds) else None
    if wide is None:
        return Scan(q, k, v, g, initial, sequences, scale, may_split)
    made = wide_operands(q, k, g, sequences, scale)
    return Scan(made.q, made.k, v, made.decays, initial, sequences, scale, may_split, wide, made.scores)
