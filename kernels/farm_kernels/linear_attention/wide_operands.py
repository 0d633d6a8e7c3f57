"""All of a wide scan that needs no state, for every chunk in parallel.

A wide head's state is shared among several programs. Each would otherwise work out the same decays and scores.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from farm_kernels.linear_attention.access import finish_stores, load_tokens, store_tokens, token_source
from farm_kernels.linear_attention.configs import chunk_size, config_for
from farm_kernels.linear_attention.decay import (
    centred_exponents,
    edge_decay,
    exp,
    exp_both_ways,
    finite,
    is_mild,
    retention_gate,
)
from farm_kernels.linear_attention.gated_steps import exact_scores
from farm_kernels.linear_attention.retention_steps import retention_weights
from farm_kernels.linear_attention.sequences import UNSPECIALISED, Sequences, locate
from farm_kernels.linear_attention.tiles import precision_of, product
from farm_kernels.replaying import launch


class Operands(NamedTuple):
    q: torch.Tensor  # with gates, it is scaled, and decayed from the chunk's start
    k: torch.Tensor  # with gates, it is decayed to the chunk's end
    scores: torch.Tensor  # [B, T, H, chunk]: of each token with the earlier ones of its chunk, scaled and decayed
    decays: torch.Tensor | None  # [chunks, H, K]: the factor by which a chunk's gates shrink the state


def wide_operands(
    q: torch.Tensor, k: torch.Tensor, g: torch.Tensor | None, sequences: Sequences, scale: float
) -> Operands:
    (*tokens, heads, key_size), chunk, config = q.shape, chunk_size(q.dtype), config_for("operands", k, k, g)
    chunks, scores = sequences.slots(chunk), q.new_empty((*tokens, heads, chunk))
    made = Operands(q, k, scores, None)
    if g is not None:
        decays = q.new_empty((chunks, heads, key_size), dtype=torch.float32)
        made = Operands(q.new_empty(q.shape), k.new_empty(k.shape), scores, decays)
    targets = (None, None) if g is None else (made.q, made.k)
    launch(
        chunk_operands,
        (chunks * heads,),
        *(token_source(one, chunk, config.keys, by_engine=True) for one in (q, k, g, *targets)),
        *(token_source(scores, chunk, chunk, by_engine=True), made.decays, *sequences.arguments, scale),
        *(heads, key_size, chunk, config.keys, precision_of(q.dtype), config.stages),
        num_warps=config.warps,
    )
    return made


@triton.jit(do_not_specialize=UNSPECIALISED[:2])
def chunk_operands(
    q_source: tl.tensor,
    k_source: tl.tensor,
    g_source: tl.tensor,
    q_target: tl.tensor,
    k_target: tl.tensor,
    scores_target: tl.tensor,
    decays_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    sequences: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    CHUNK: tl.constexpr,
    BK: tl.constexpr,
    PRECISION: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    sequence, begin, offset, tokens = locate(bounds_ptr, sequences, length, CHUNK, program // H)
    place = (sequence, begin, offset, tokens, program % H, H)
    scale = tl.cast(scale, tl.float32)
    if g_source is None:
        scores = tl.zeros([CHUNK, CHUNK], tl.float32)
        # Not pipelined, or Triton 3.6 refills the registers that a running product reads. Many programs fit instead.
        for key in tl.static_range(0, K, BK):
            q = load_tokens(q_source, place, key, K, CHUNK, BK)
            scores = product(q, load_tokens(k_source, place, key, K, CHUNK, BK).T, scores, PRECISION)
        weights = retention_weights(retention_gate(program % H), scale, CHUNK, REVERSE=True)
        store_tokens(scores_target, place, 0, CHUNK, scores * weights)
    else:
        own_decays = decays_ptr + program.to(tl.int64) * K
        tensors = (q_source, k_source, g_source, q_target, k_target, scores_target, own_decays)
        # As in the scan, the fast form is tried first, since a branch in the loop would cost it its registers.
        if not is_mild(_decay(tensors, place, scale, K, CHUNK, BK, PRECISION, STAGES, IS_EXACT=False)):
            finish_stores(q_target)
            _decay(tensors, place, scale, K, CHUNK, BK, PRECISION, STAGES, IS_EXACT=True)


@triton.jit
def _decay(
    tensors: tl.tuple,
    place: tl.tuple,
    scale: tl.tensor,
    K: tl.constexpr,
    CHUNK: tl.constexpr,
    BK: tl.constexpr,
    PRECISION: tl.constexpr,
    STAGES: tl.constexpr,
    IS_EXACT: tl.constexpr,
) -> tl.tensor:
    """Returns half of the strongest decays, unless it is exact."""
    q_source, k_source, g_source, q_target, k_target, scores_target, decays_ptr = tensors
    scores, strongest = tl.zeros([CHUNK, CHUNK], tl.float32), tl.zeros([BK], tl.float32)  # at [key, query]
    for key in tl.range(0, K, BK, num_stages=STAGES, disable_licm=IS_EXACT):
        g = load_tokens(g_source, place, key, K, CHUNK, BK).T
        q = load_tokens(q_source, place, key, K, CHUNK, BK).T
        k = load_tokens(k_source, place, key, K, CHUNK, BK).T
        if IS_EXACT:
            g = finite(g)
            scores += exact_scores(q, k, g, False, PRECISION)
            queries, keys = q * edge_decay(g, True, PRECISION) * scale, k * edge_decay(g, False, PRECISION)
            decay = exp(tl.sum(g.to(tl.float32), 1))
        else:
            exponents, half_total = centred_exponents(g, PRECISION)
            later, earlier = exp_both_ways(exponents)
            queries, keys, half_decay = q * later, k * earlier, exp(half_total)
            scores = product(keys.T, queries, scores, PRECISION)
            queries, keys = queries * (half_decay * scale)[:, None], keys * half_decay[:, None]
            decay, strongest = half_decay * half_decay, tl.minimum(strongest, half_total)
        store_tokens(q_target, place, key, K, queries.T)
        store_tokens(k_target, place, key, K, keys.T)
        tl.store(decays_ptr + key + tl.arange(0, BK), decay, key + tl.arange(0, BK) < K)
    token = tl.arange(0, CHUNK)
    store_tokens(scores_target, place, 0, CHUNK, tl.where(token[:, None] <= token[None, :], scores * scale, 0.0).T)
    return strongest
