"""dq, dk and dg of GLA, every chunk in parallel, from the states and their gradients at the chunks' edges.

dg_t sums over the pairs of tokens j < t ≤ i. It is formed in four parts, by whether j and i lie in the chunk,
so nothing cancels across chunks. Pairs inside the chunk are a difference of two sums; both see the same rounded
operands and leave out j = i, so that they cancel to fp32 precision.
"""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.linear_attention.access import engine_serves, load_state, load_tokens, store_tokens
from farm_kernels.linear_attention.configs import chunk_size, config_for, has_gradients_in_cuda
from farm_kernels.linear_attention.cuda_gradients import Tensors, launch_gradients
from farm_kernels.linear_attention.decay import (
    centred_exponents,
    edge_decay,
    exp,
    exp_both_ways,
    finite,
    is_mild,
    level_decay,
    level_pairs,
)
from farm_kernels.linear_attention.sequences import UNSPECIALISED, Sequences, locate
from farm_kernels.linear_attention.tiles import (
    exact_product,
    operand,
    precision_of,
    product,
)
from farm_kernels.replaying import launch


def key_gradients(
    inputs: tuple[torch.Tensor, ...],
    do: torch.Tensor,
    states: torch.Tensor,
    state_gradients: torch.Tensor,
    sequences: Sequences,
    scale: float,
) -> tuple[torch.Tensor, ...]:
    q, k, v, g = inputs
    _, _, heads, key_size = q.shape
    chunk, value_size = chunk_size(q.dtype), do.shape[-1]
    dq, dk, dg = gradients = tuple(sequences.new_output(like) for like in (q, k, g))
    if has_gradients_in_cuda(k, g) and engine_serves((*inputs, do), sequences.bounds):
        launch_gradients(Tensors(q, k, g, dq, dk, dg, v, do, states, state_gradients), scale)
        return gradients
    config = config_for("gradients", k, v, g)
    launch(
        chunk_key_gradients,
        (sequences.slots(chunk) * heads * cdiv(key_size, config.keys),),
        *(q, k, g, *gradients, v, do, states, state_gradients, *sequences.arguments, scale),
        *(heads, key_size, value_size, states.shape[3], chunk, config.keys, config.values, precision_of(q.dtype)),
        num_warps=config.warps,
        num_stages=config.stages,
    )
    return gradients


@triton.jit(do_not_specialize=UNSPECIALISED)
def chunk_key_gradients(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    g_ptr: tl.tensor,
    dq_ptr: tl.tensor,
    dk_ptr: tl.tensor,
    dg_ptr: tl.tensor,
    v_ptr: tl.tensor,
    do_ptr: tl.tensor,
    states_ptr: tl.tensor,
    state_gradients_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    sequences: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    PANEL: tl.constexpr,
    CHUNK: tl.constexpr,
    BK: tl.constexpr,
    BV: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    key_block, program = tl.program_id(0) % tl.cdiv(K, BK), tl.program_id(0) // tl.cdiv(K, BK)
    head, slot = program % H, program // H
    sequence, begin, offset, tokens = locate(bounds_ptr, sequences, length, CHUNK, slot)
    if tokens == 0:
        return
    place, key = (sequence, begin, offset, tokens, head, H), key_block * BK
    scale = tl.cast(scale, tl.float32)

    scores = tl.zeros([CHUNK, CHUNK], tl.float32)  # at [later token, earlier token]
    dq = tl.zeros([BK, CHUNK], tl.float32)
    dk = tl.zeros([BK, CHUNK], tl.float32)
    passing = tl.zeros([BK], tl.float32)  # the pairs that straddle the whole chunk
    for value in range(0, V, BV):
        v = load_tokens(v_ptr, place, value, V, CHUNK, BV).T
        do = load_tokens(do_ptr, place, value, V, CHUNK, BV).T
        corner = (program, key, value) if PANEL == V else (program * tl.cdiv(V, PANEL) + value // PANEL, key, 0)
        state = load_state(states_ptr, corner, K, PANEL, BK, BV)
        state_gradient = load_state(state_gradients_ptr, corner, K, PANEL, BK, BV)
        scores = product(do.T, v, scores, PRECISION)
        dq = product(state, do, dq, PRECISION)
        dk = product(state_gradient, v, dk, PRECISION)
        passing += tl.sum(state.to(tl.float32) * state_gradient.to(tl.float32), 1)
    g = load_tokens(g_ptr, place, key, K, CHUNK, BK).T
    q = load_tokens(q_ptr, place, key, K, CHUNK, BK).T
    k = load_tokens(k_ptr, place, key, K, CHUNK, BK).T
    row, column = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    diagonal = operand(tl.where(row == column, scores * scale, 0.0), PRECISION)
    scores = operand(tl.where(row > column, scores * scale, 0.0), PRECISION)

    exponents, half_total = centred_exponents(g, PRECISION)
    # Products that both arms need come after them, for the reason given in gated_steps.py.
    if is_mild(half_total):
        dq, dk, ending, leaving = _fast_gradients(q, k, exponents, half_total, scores, dq * scale, dk, PRECISION)
    else:
        dq, dk, ending, leaving = _exact_gradients(q, k, finite(g), scores, dq * scale, dk, PRECISION)
    store_tokens(dq_ptr, place, key, K, product(k, diagonal, dq, PRECISION).T)
    store_tokens(dk_ptr, place, key, K, product(q, diagonal, dk, PRECISION).T)
    dg = _gate_gradient(ending, leaving, PRECISION)
    dg += (passing * exp(2 * half_total))[:, None]
    store_tokens(dg_ptr, place, key, K, dg.T)


@triton.jit
def _fast_gradients(
    q: tl.tensor,
    k: tl.tensor,
    exponents: tl.tensor,
    half_total: tl.tensor,
    scores: tl.tensor,
    dq: tl.tensor,
    dk: tl.tensor,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    half_decay = exp(half_total)[:, None]
    later, earlier = exp_both_ways(exponents)
    late_q, early_k = operand(q * later, PRECISION), operand(k * earlier, PRECISION)
    dq = product(early_k, scores.T, dq * half_decay, PRECISION)
    ending = late_q * dq
    dq *= later
    dk *= half_decay
    leaving = operand(early_k * dk, PRECISION)
    dk_inside = product(late_q, scores, None, PRECISION)
    ending -= early_k * dk_inside
    return dq, (dk + dk_inside) * earlier, ending, leaving


@triton.jit
def _exact_gradients(
    q: tl.tensor,
    k: tl.tensor,
    g: tl.tensor,
    scores: tl.tensor,
    dq: tl.tensor,
    dk: tl.tensor,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    CHUNK: tl.constexpr = q.shape[1]
    dq *= edge_decay(g, True, PRECISION)
    dk *= edge_decay(g, False, PRECISION)
    ending, leaving = q * dq, operand(k * dk, PRECISION)
    # At one level a token is either the later of its pairs or the earlier, so one product serves dq and dk.
    both_ways = scores + scores.T
    half = 1
    while half < CHUNK:
        decay = level_decay(g, half, PRECISION)
        is_later = (tl.arange(0, CHUNK)[None, :] & half) != 0
        own = operand(tl.where(is_later, q, k) * decay, PRECISION)
        gathered = product(own, tl.where(level_pairs(half, CHUNK), both_ways, 0.0), None, PRECISION)
        dq += tl.where(is_later, gathered * decay, 0.0)
        dk += tl.where(is_later, 0.0, gathered * decay)
        ending += tl.where(is_later, gathered, -gathered) * own
        half *= 2
    return dq, dk, ending, leaving


@triton.jit
def _gate_gradient(ending: tl.tensor, leaving: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """For each token, `ending` holds the pairs that end there, less those that start there and end in the chunk.
    `leaving` holds those that start there and end after it."""
    token, gate = tl.arange(0, ending.shape[1])[:, None], tl.arange(0, ending.shape[1])[None, :]
    dg = product(leaving, tl.where(token < gate, 1.0, 0.0), None, PRECISION)
    return exact_product(ending, tl.where(token >= gate, 1.0, 0.0), dg, PRECISION)
