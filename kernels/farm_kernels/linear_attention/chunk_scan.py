"""The chunk by chunk scan, with the state on chip. Every chunked pass, forward or backward, is this kernel.

With few heads and long sequences there are too few programs, so sequences are cut into spans. One pass finds
what each span adds to the state, a small one carries the state over the spans, and then the spans run in parallel.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from farm_kernels.launching import INTERPRETED, card_of, cdiv
from farm_kernels.linear_attention.access import (
    engine_serves,
    load_state,
    load_tokens,
    state_source,
    store_state,
    token_source,
)
from farm_kernels.linear_attention.configs import Config, chunk_size, config_for
from farm_kernels.linear_attention.decay import is_mild, retention_gate
from farm_kernels.linear_attention.sequences import UNSPECIALISED, Sequences, extent, first_slot, locate, sum_of_parts
from farm_kernels.linear_attention.spans import walk_gated, walk_mildly_gated, walk_retention
from farm_kernels.linear_attention.tiles import precision_of
from farm_kernels.replaying import launch

_FEWEST_CHUNKS_IN_SPAN = 4


@dataclass(frozen=True)
class Scan:
    """Keys and values entering a state that decays by `g`, or with no `g`, as retention does."""

    k: torch.Tensor
    v: torch.Tensor
    g: torch.Tensor | None
    initial: torch.Tensor | None
    sequences: Sequences
    scale: float
    may_split: bool
    reverse: bool = False

    def outputs(
        self, q: torch.Tensor, final: torch.Tensor | None = None, states: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Also fills in the final state, and the state on entering each chunk, if they are given."""
        kernel = "retention" if self.g is None else "gated" if states is None else "gated with states"
        config = config_for(kernel, self.k, self.v, self.g)
        o = self.sequences.new_output(self.v, parts=cdiv(self.k.shape[-1], config.keys))
        self._run(config, final, q=q, o=o, states=states)
        return sum_of_parts(o, self.v)

    def record_states(self, states: torch.Tensor) -> None:
        self._run(self._states_config(), None, states=states)

    def _states_config(self) -> Config:
        return config_for("retention" if self.g is None else "states", self.k, self.v, self.g)

    def _run(self, config: Config, final: torch.Tensor | None, **tensors: torch.Tensor | None) -> None:
        chunk, length = chunk_size(self.k.dtype), self.sequences.length
        room = config.resident * card_of(self.k.device).multiprocessors
        spans_wanted = max(1, room // (self.sequences.count * self._programs_in_span(config)))
        span = max(cdiv(length, chunk * spans_wanted), _FEWEST_CHUNKS_IN_SPAN) * chunk
        if self.may_split and length > 2 * span:  # with fewer spans, the extra pass costs more than it gains
            self._launch(config, span, initial=self._span_starts(span, final), **tensors)
        else:
            self._launch(config, (length // chunk + 1) * chunk, initial=self.initial, final=final, **tensors)

    def _programs_in_span(self, config: Config) -> int:
        return self.k.shape[2] * cdiv(self.k.shape[3], config.keys) * cdiv(self.v.shape[3], config.values)

    def _span_starts(self, span: int, final: torch.Tensor | None) -> torch.Tensor:
        heads, key_size, value_size = shape = (*self.k.shape[2:], self.v.shape[3])
        states = self.k.new_empty((self.sequences.slots(span), *shape), dtype=torch.float32)
        decays = states.new_empty(states.shape[:-1])
        self._launch(self._states_config(), span, final=states, decays=decays)
        launch(
            carry_over_spans,
            (self.sequences.count * heads * cdiv(key_size * value_size, 512),),
            *(states, decays, self.initial, final, *self.sequences.arguments, span, *shape, 512, self.reverse),
        )
        return states

    def _launch(
        self,
        config: Config,
        span: int,
        q: torch.Tensor | None = None,
        o: torch.Tensor | None = None,
        initial: torch.Tensor | None = None,
        final: torch.Tensor | None = None,
        states: torch.Tensor | None = None,
        decays: torch.Tensor | None = None,
    ) -> None:
        batch, _, heads, key_size = self.k.shape
        chunk = chunk_size(self.k.dtype)
        by_engine = config.by_engine and engine_serves((q, self.k, self.v, self.g), self.sequences.bounds)
        keyed = (token_source(one, chunk, config.keys, by_engine) for one in (q, self.k, self.g))
        valued = (token_source(one, chunk, config.values, by_engine) for one in (self.v, o))
        launch(
            chunk_scan,
            (self.sequences.slots(span) * self._programs_in_span(config),),
            *(*keyed, *valued, state_source(states, config.keys, config.values, by_engine), initial, final, decays),
            *(*self.sequences.arguments, span, batch, self.scale, heads, key_size, self.v.shape[3]),
            *(chunk, config.keys, config.values, self.reverse, precision_of(self.k.dtype), config.stages),
            # With Triton 3.6 on Hopper, the fast walk's outputs come out wrong in TF32.
            TRIES_FAST=self.k.dtype == torch.bfloat16 or INTERPRETED,
            num_warps=config.warps,
        )


@triton.jit(do_not_specialize=[*UNSPECIALISED, "batch"])
def chunk_scan(
    q_source: tl.tensor,
    k_source: tl.tensor,
    g_source: tl.tensor,
    v_source: tl.tensor,
    o_target: tl.tensor,
    states_target: tl.tensor,
    initial_ptr: tl.tensor,
    final_ptr: tl.tensor,
    decays_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    sequences: tl.tensor,
    length: tl.tensor,
    span: tl.tensor,
    batch: tl.tensor,
    scale: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    CHUNK: tl.constexpr,
    BK: tl.constexpr,
    BV: tl.constexpr,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
    STAGES: tl.constexpr,
    TRIES_FAST: tl.constexpr,
) -> None:
    # Programs that read the same keys are neighbours, so that the second finds them in the L2 cache.
    program = tl.program_id(0)
    value_block, program = program % tl.cdiv(V, BV), program // tl.cdiv(V, BV)
    key_block, program = program % tl.cdiv(K, BK), program // tl.cdiv(K, BK)
    head, slot = program % H, program // H
    sequence, begin, offset, tokens = locate(bounds_ptr, sequences, length, span, slot)
    key, value = key_block * BK, value_block * BV
    first_chunk = first_slot(bounds_ptr, length, sequence, begin, CHUNK) + offset // CHUNK
    part = key_block * batch  # each block of keys writes an output of its own
    output = (part + sequence, part.to(tl.int64) * length + begin)
    own_span = ((sequence, begin, offset, tokens, head, H), output, first_chunk, key, value)
    own_state = (program, key, value)
    tensors = (q_source, k_source, g_source, v_source, o_target, states_target)
    scale = tl.cast(scale, tl.float32)

    # A branch in each chunk would cost the fast form its registers. So unless the first chunk rules it out, it is
    # tried on the whole span. If some chunk then turns out too strong for it, the span is walked again.
    is_done = False
    if g_source is not None and q_source is not None and TRIES_FAST:
        first_gates = load_tokens(g_source, (sequence, begin, offset, tokens, head, H), key, K, CHUNK, BK)
        is_done = is_mild(tl.sum(first_gates.to(tl.float32), 0) / 2)
        if is_done:
            tried = _initial_state(initial_ptr, own_state, K, V, BK, BV)
            tried, strongest = walk_mildly_gated(
                tensors, own_span, tried, scale, K, V, CHUNK, REVERSE, PRECISION, STAGES
            )
            if final_ptr is not None:
                store_state(final_ptr, own_state, K, V, tried)
            is_done = is_mild(strongest)
            tl.debug_barrier()  # a second walk writes to the same places, from other threads
    if not is_done:
        state = _initial_state(initial_ptr, own_state, K, V, BK, BV)
        if g_source is None:
            gate = retention_gate(head)
            state = walk_retention(tensors, own_span, gate, state, scale, K, V, CHUNK, REVERSE, PRECISION, STAGES)
            span_decay = tl.zeros([BK], tl.float32) + gate * tokens
        else:
            state, span_decay = walk_gated(tensors, own_span, state, scale, K, V, CHUNK, REVERSE, PRECISION, STAGES)
        if final_ptr is not None:
            store_state(final_ptr, own_state, K, V, state)
        if decays_ptr is not None:
            keys = key + tl.arange(0, BK)
            tl.store(decays_ptr + program.to(tl.int64) * K + keys, span_decay, (keys < K) & (value_block == 0))


@triton.jit
def _initial_state(
    pointer: tl.tensor, place: tl.tuple, K: tl.constexpr, V: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr
) -> tl.tensor:
    state = tl.zeros([BK, BV], tl.float32)
    if pointer is not None:
        state += load_state(pointer, place, K, V, BK, BV)
    return state


@triton.jit(do_not_specialize=UNSPECIALISED)
def carry_over_spans(
    states_ptr: tl.tensor,
    decays_ptr: tl.tensor,
    initial_ptr: tl.tensor,
    final_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    sequences: tl.tensor,
    length: tl.tensor,
    span: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    BLOCK: tl.constexpr,
    REVERSE: tl.constexpr,
) -> None:
    """Replaces what each span adds to the state by the state on entering it."""
    block, program = tl.program_id(0) % tl.cdiv(K * V, BLOCK), tl.program_id(0) // tl.cdiv(K * V, BLOCK)
    head, sequence = program % H, program // H
    begin, tokens = extent(bounds_ptr, length, sequence)
    first = first_slot(bounds_ptr, length, sequence, begin, span)
    elements = block * BLOCK + tl.arange(0, BLOCK)
    inside = elements < K * V
    state = tl.zeros([BLOCK], tl.float32)
    if initial_ptr is not None:
        state += tl.load(initial_ptr + program.to(tl.int64) * K * V + elements, inside)
    spans = tl.cdiv(tokens, span)
    for step in range(spans):
        at = (first + (spans - 1 - step if REVERSE else step)) * H + head
        added = tl.load(states_ptr + at * K * V + elements, inside)
        decay = tl.exp(tl.load(decays_ptr + at * K + elements // V, inside))
        tl.store(states_ptr + at * K * V + elements, state, inside)
        state = state * decay + added
    if final_ptr is not None:
        tl.store(final_ptr + program.to(tl.int64) * K * V + elements, state, inside)
