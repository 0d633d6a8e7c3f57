"""Token by token, with the state on chip. Each token's vectors are fetched while earlier tokens are worked on."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv, next_power_of_2
from farm_kernels.linear_attention.decay import retention_decay
from farm_kernels.linear_attention.sequences import UNSPECIALISED, Sequences, extent
from farm_kernels.primitives import rounded_product
from farm_kernels.replaying import launch

_STATE_ELEMENTS = 2048  # in a program of one warp, which needs no barriers
_STAGES = 4


def outputs(
    inputs: tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None],
    initial: torch.Tensor | None,
    final: torch.Tensor | None,
    sequences: Sequences,
    scale: float,
    reverse: bool = False,
) -> torch.Tensor:
    """o of (q, k, v, g). In reverse, dv of (k, q, do, g), from the final state's gradient to the initial one's.

    With no g, the state decays as retention's does.
    """
    q, _, v, _ = inputs
    _, _, heads, key_size = q.shape
    value_size, o = v.shape[-1], sequences.new_output(v)
    key_block, value_block = _blocks(key_size, value_size)
    launch(
        recurrent_outputs,
        (sequences.count * heads * cdiv(value_size, value_block),),
        *(*inputs, o, initial, final, sequences.bounds, sequences.length, scale),
        *(heads, key_size, value_size, key_block, value_block, reverse, _STAGES),
        num_warps=1,
    )
    return o


def key_gradients(
    inputs: tuple[torch.Tensor, ...],
    do: torch.Tensor,
    initial: torch.Tensor | None,
    final_gradient: torch.Tensor | None,
    sequences: Sequences,
    scale: float,
) -> tuple[torch.Tensor, ...]:
    q, k, _, g = inputs
    _, _, heads, key_size = q.shape
    gradients = tuple(sequences.new_output(like) for like in (q, k, g))
    ending = torch.empty_like(q, dtype=torch.float32)
    value_block, key_block = _blocks(do.shape[-1], key_size)
    for reverse in (False, True):
        launch(
            recurrent_key_gradients,
            (sequences.count * heads * cdiv(key_size, key_block),),
            *(*inputs, do, initial, final_gradient, *gradients, ending, sequences.bounds, sequences.length, scale),
            *(heads, key_size, do.shape[-1], key_block, value_block, reverse, _STAGES),
            num_warps=1,
        )
    return gradients


def _blocks(summed_size: int, kept_size: int) -> tuple[int, int]:
    """A program holds the whole of the axis that it sums over, and a slice of the other."""
    whole = next_power_of_2(summed_size)
    return whole, max(1, min(next_power_of_2(kept_size), _STATE_ELEMENTS // whole))


@triton.jit
def _load(pointer: tl.tensor, at: tl.tensor, columns: tl.tensor, width: tl.constexpr) -> tl.tensor:
    return tl.load(pointer + at * width + columns, columns < width, other=0.0).to(tl.float32)


@triton.jit
def _dot(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    terms = rounded_product(x, y) if x.shape[1] <= 32 else x * y
    return tl.sum(terms, 1, keep_dims=True)


@triton.jit
def _fetch(pointer: tl.tensor, at: tl.tensor, columns: tl.tensor, width: tl.constexpr, exists: tl.tensor) -> tl.tensor:
    """For the short vectors, which Triton does not fetch ahead by itself."""
    return tl.load(pointer + at * width + columns, (columns < width) & exists, other=0.0)


@triton.jit
def _fetch_keys(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    g_ptr: tl.tensor,
    at: tl.tensor,
    keys: tl.tensor,
    K: tl.constexpr,
    exists: tl.tensor,
) -> tuple[tl.tensor, ...]:
    return _fetch(q_ptr, at, keys, K, exists), _fetch(k_ptr, at, keys, K, exists), _fetch(g_ptr, at, keys, K, exists)


@triton.jit(do_not_specialize=UNSPECIALISED)
def recurrent_outputs(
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
    REVERSE: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    block, program = tl.program_id(0) % tl.cdiv(V, BV), tl.program_id(0) // tl.cdiv(V, BV)
    begin, tokens = extent(bounds_ptr, length, program // H)
    keys, values = tl.arange(0, BK)[None, :], block * BV + tl.arange(0, BV)[:, None]
    own_state, inside = program.to(tl.int64) * K * V + keys * V + values, (keys < K) & (values < V)
    state = tl.zeros(inside.shape, tl.float32)
    if initial_ptr is not None:
        state += tl.load(initial_ptr + own_state, inside, other=0.0)
    first, stride = (begin + (tokens - 1 if REVERSE else 0)) * H + program % H, -H if REVERSE else H
    next_v = _fetch(v_ptr, first, values, V, tokens > 0)
    for step in tl.range(tokens, num_stages=STAGES):
        at = first + tl.cast(step, tl.int64) * stride
        q, k = _load(q_ptr, at, keys, K), _load(k_ptr, at, keys, K)
        v, next_v = next_v.to(tl.float32), _fetch(v_ptr, at + stride, values, V, step + 1 < tokens)
        decay = retention_decay(program % H) if g_ptr is None else tl.exp(_load(g_ptr, at, keys, K))
        if REVERSE:
            state += k * (v * scale)
            o = _dot(q, state)
            state *= decay
        else:
            state = state * decay + k * v
            o = _dot(q, state) * scale
        tl.store(o_ptr + at * V + values, o, values < V)
    if final_ptr is not None:
        tl.store(final_ptr + own_state, state, inside)


@triton.jit(do_not_specialize=UNSPECIALISED)
def recurrent_key_gradients(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    g_ptr: tl.tensor,
    do_ptr: tl.tensor,
    initial_ptr: tl.tensor,
    final_gradient_ptr: tl.tensor,
    dq_ptr: tl.tensor,
    dk_ptr: tl.tensor,
    dg_ptr: tl.tensor,
    ending_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    BK: tl.constexpr,
    BV: tl.constexpr,
    REVERSE: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Forward for dq, then in reverse for dk and dg.

    dg_t is dg_{t+1}, plus the pairs of tokens that end at t, less those that start there. Both are in fp32 and leave
    out the pair (t, t), which would cancel and swamp the rest under strong decay.
    """
    block, program = tl.program_id(0) % tl.cdiv(K, BK), tl.program_id(0) // tl.cdiv(K, BK)
    begin, tokens = extent(bounds_ptr, length, program // H)
    values, keys = tl.arange(0, BV)[None, :], block * BK + tl.arange(0, BK)[:, None]
    own_state, inside = program.to(tl.int64) * K * V + keys * V + values, (keys < K) & (values < V)
    state = tl.zeros(inside.shape, tl.float32)
    if REVERSE:
        if final_gradient_ptr is not None:
            state += tl.load(final_gradient_ptr + own_state, inside, other=0.0)
        dg = tl.zeros(keys.shape, tl.float32)
        last = (begin + tokens - 1) * H + program % H
        next_q, next_k, next_g = _fetch_keys(q_ptr, k_ptr, g_ptr, last, keys, K, tokens > 0)
        for step in tl.range(tokens, num_stages=STAGES):
            at = last - tl.cast(step, tl.int64) * H
            q, k, g = next_q.to(tl.float32) * scale, next_k.to(tl.float32), next_g.to(tl.float32)
            next_q, next_k, next_g = _fetch_keys(q_ptr, k_ptr, g_ptr, at - H, keys, K, step + 1 < tokens)
            v, do = _load(v_ptr, at, values, V), _load(do_ptr, at, values, V)
            dk = _dot(state, v)
            dg += _load(ending_ptr, at, keys, K) - tl.where(step == 0, 0.0, k * dk)
            tl.store(dk_ptr + at * K + keys, dk + q * _dot(v, do), keys < K)
            tl.store(dg_ptr + at * K + keys, dg, keys < K)
            state = (state + q * do) * tl.exp(g)
    else:
        if initial_ptr is not None:
            state += tl.load(initial_ptr + own_state, inside, other=0.0)
        next_q, next_k, next_g = _fetch_keys(q_ptr, k_ptr, g_ptr, begin * H + program % H, keys, K, tokens > 0)
        for step in tl.range(tokens, num_stages=STAGES):
            at = (begin + step) * H + program % H
            q, k, g = next_q.to(tl.float32), next_k.to(tl.float32), next_g.to(tl.float32)
            next_q, next_k, next_g = _fetch_keys(q_ptr, k_ptr, g_ptr, at + H, keys, K, step + 1 < tokens)
            v, do = _load(v_ptr, at, values, V), _load(do_ptr, at, values, V)
            state *= tl.exp(g)
            dq = _dot(state, do) * scale
            ending = q * dq
            if final_gradient_ptr is not None:  # noqa: SIM102, one is decided while compiling and one while running
                if step == tokens - 1:
                    final_gradient = tl.load(final_gradient_ptr + own_state, inside, other=0.0)
                    ending += _dot(state, final_gradient)
            tl.store(ending_ptr + at * K + keys, ending, keys < K)
            tl.store(dq_ptr + at * K + keys, dq + k * (scale * _dot(v, do)), keys < K)
            state += k * v
