"""Retention in its quadratic form, tiled like flash attention. With its arguments exchanged, it is its own backward."""

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.linear_attention.access import load_tokens, store_tokens
from farm_kernels.linear_attention.configs import chunk_size, config_for
from farm_kernels.linear_attention.decay import retention_gate
from farm_kernels.linear_attention.sequences import Sequences, sum_of_parts
from farm_kernels.linear_attention.tiles import precision_of, product
from farm_kernels.primitives import LOG2_E
from farm_kernels.replaying import launch


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float, reverse: bool = False) -> torch.Tensor:
    """Each token attends to those before it, or in reverse, to those after it."""
    batch, length, heads, key_size = q.shape
    value_size = v.shape[-1]
    config, others = config_for("parallel", k, v), chunk_size(q.dtype)
    queries = others * config.warps // 4
    parts = cdiv(key_size, config.keys)
    o = Sequences.of(q, None).new_output(v, parts)
    launch(
        parallel_retention_tiles,
        (batch * heads * parts * cdiv(value_size, config.values) * cdiv(length, queries),),
        *(q, k, v, o, batch, length, scale, heads, key_size, value_size),
        *(queries, others, config.keys, config.values, reverse, precision_of(q.dtype)),
        num_warps=config.warps,
        num_stages=config.stages,
    )
    return sum_of_parts(o, v)


@triton.jit(do_not_specialize=["batch", "length"])
def parallel_retention_tiles(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    o_ptr: tl.tensor,
    batch: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    QUERIES: tl.constexpr,
    OTHERS: tl.constexpr,
    BK: tl.constexpr,
    BV: tl.constexpr,
    REVERSE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    tiles = tl.cdiv(length, QUERIES)
    tile, program = tl.program_id(0) % tiles, tl.program_id(0) // tiles
    value_block, program = program % tl.cdiv(V, BV), program // tl.cdiv(V, BV)
    key_block, program = program % tl.cdiv(K, BK), program // tl.cdiv(K, BK)
    head, sequence = program % H, (program // H).to(tl.int64)
    first = (tile if REVERSE else tiles - 1 - tile) * QUERIES  # the longest rows start first
    rows, others = tl.arange(0, QUERIES), tl.arange(0, OTHERS)
    key, value, begin = key_block * BK, value_block * BV, sequence * length
    gate = retention_gate(head) * LOG2_E
    q = load_tokens(q_ptr, (sequence, begin, first, length - first, head, H), key, K, QUERIES, BK)

    # Off the diagonal the decay splits at this tile's edge, into factors for rows and for columns, each at most 1.
    o = tl.zeros([QUERIES, BV], tl.float32)
    within_step = tl.exp2(gate * (others if REVERSE else OTHERS - others))
    for start in range(first + QUERIES if REVERSE else 0, length if REVERSE else first, OTHERS):
        there = (sequence, begin, start, length - start, head, H)
        k, v = load_tokens(k_ptr, there, key, K, OTHERS, BK), load_tokens(v_ptr, there, value, V, OTHERS, BV)
        decay = within_step * tl.exp2(gate * (start - first - QUERIES if REVERSE else first - start - OTHERS))
        o = product(product(q, tl.trans(k), None, PRECISION) * decay[None, :], v, o, PRECISION)
    o *= tl.exp2(gate * (QUERIES - rows if REVERSE else rows))[:, None]

    for start in range(first, tl.minimum(first + QUERIES, length), OTHERS):
        there = (sequence, begin, start, length - start, head, H)
        k, v = load_tokens(k_ptr, there, key, K, OTHERS, BK), load_tokens(v_ptr, there, value, V, OTHERS, BV)
        distance = ((first + rows)[:, None] - (start + others)[None, :]) * (-1 if REVERSE else 1)
        scores = product(q, tl.trans(k), None, PRECISION) * tl.exp2(gate * distance)
        o = product(tl.where(distance >= 0, scores, 0.0), v, o, PRECISION)

    own = key_block * batch + sequence  # each block of keys writes an output of its own
    store_tokens(o_ptr, (own, own * length, first, length - first, head, H), value, V, o * scale)
