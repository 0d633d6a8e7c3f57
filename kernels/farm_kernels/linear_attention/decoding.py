"""A step of decoding, in one launch. Its time is that of reading and writing the state, in either order."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from farm_kernels.launching import cdiv, launcher, next_power_of_2
from farm_kernels.linear_attention.decay import retention_decay
from farm_kernels.linear_attention.inputs import has_no_state, new_state
from farm_kernels.linear_attention.sequences import Sequences, extent
from farm_kernels.primitives import rounded_product
from farm_kernels.replaying import launch

_STATE_ELEMENTS = 4096  # in a program of four warps


def is_a_step(bounds: Tensor | None, q: Tensor, *others: Tensor | None) -> bool:
    """Whether there are no more tokens than sequences, and no gradient is wanted."""
    if q.shape[1] > (1 if bounds is None else bounds.shape[0] - 1):
        return False
    return not (torch.is_grad_enabled() and any(one is not None and one.requires_grad for one in (q, *others)))


def _empty_outputs(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    initial: Tensor | None,
    bounds: Tensor | None,
    scale: float,
    wants_final: bool,
    v_first: bool,
) -> tuple[Tensor, Tensor]:
    return Sequences.of(q, bounds).new_output(v), new_state(q, v, bounds, wants_final, v_first)


@launcher("linear_attention_step", _empty_outputs)
def step(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    initial: Tensor | None,
    bounds: Tensor | None,
    scale: float,
    wants_final: bool,
    v_first: bool,
) -> tuple[Tensor, Tensor]:
    """With no `g`, it is retention's. `cu_seqlens` may share the tokens out unevenly, so any length is right."""
    o, final = _empty_outputs(q, k, v, g, initial, bounds, scale, wants_final, v_first)
    sequences = Sequences.of(q, bounds)
    if has_no_state(q, v, sequences):
        return o.zero_(), final
    (_, length, heads, key_size), value_size = q.shape, v.shape[3]
    key_block = next_power_of_2(key_size)
    value_block = max(1, min(next_power_of_2(value_size), _STATE_ELEMENTS // key_block))
    launch(
        decoding_step,
        (sequences.count * heads * cdiv(value_size, value_block),),
        *(q, k, v, g, o, initial, final if wants_final else None, bounds, length, scale),
        *(heads, key_size, value_size, key_block, value_block, v_first),
        num_warps=4,
    )
    return o, final


@triton.jit(do_not_specialize=["length"])
def decoding_step(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    g_ptr: tl.tensor,
    o_ptr: tl.tensor,
    initial_ptr: tl.tensor,
    final_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    BK: tl.constexpr,
    BV: tl.constexpr,
    V_FIRST: tl.constexpr,
) -> None:
    block, program = tl.program_id(0) % tl.cdiv(V, BV), tl.program_id(0) // tl.cdiv(V, BV)
    begin, tokens = extent(bounds_ptr, length, program // H)
    keys, values = tl.arange(0, BK)[:, None], block * BV + tl.arange(0, BV)[None, :]
    own_state = program.to(tl.int64) * K * V + (values * K + keys if V_FIRST else keys * V + values)
    inside = (keys < K) & (values < V)
    state = tl.zeros([BK, BV], tl.float32)
    if initial_ptr is not None:
        state += tl.load(initial_ptr + own_state, inside, other=0.0)
    for token in range(tokens):
        at = (begin + token) * H + program % H
        q = tl.load(q_ptr + at * K + keys, keys < K, other=0.0)
        k = tl.load(k_ptr + at * K + keys, keys < K, other=0.0).to(tl.float32)
        v = tl.load(v_ptr + at * V + values, values < V, other=0.0).to(tl.float32)
        if g_ptr is None:
            decay = retention_decay(program % H)
        else:
            decay = tl.exp(tl.load(g_ptr + at * K + keys, keys < K, other=0.0).to(tl.float32))
        state = state * decay + k * v
        tl.store(o_ptr + at * V + values, tl.sum(rounded_product(q, state), 0, keep_dims=True) * scale, values < V)
    if final_ptr is not None:
        tl.store(final_ptr + own_state, state, inside)
