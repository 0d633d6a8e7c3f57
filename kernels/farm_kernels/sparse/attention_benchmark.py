"""Attention under a sparse mask. Each provider gets the mask in its own form, made outside the timing."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

import farm
from farm_kernels.labels import labelled
from farm_kernels.peers import autotuning_mode
from farm_kernels.sparse import Pattern, attention
from farm_kernels.sparse.attention_masks import AttentionMask, make_attention_mask

_FLEX_TILE, _FINE_TILE = 128, 64
_WORTH_FINE_TILES = 0.9  # the share of the usual tiles' area that they must stay under
_CUDNN_FIRST = [SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@farm.benchmark
@labelled
def sparse_attention(
    b: int,
    t: int,
    h: int,
    k: int,
    mask: str,
    causal: bool = False,
    reach: int = 128,
    block: int = 64,
    picks: int = 0,
    sparsity: float = 0.99,
    dtype: torch.dtype = torch.bfloat16,
) -> farm.Inputs:
    """Softmax attention on [b, h, t, k], under one mask for all sequences and heads."""
    seen = make_attention_mask(mask, t, causal, reach, block, picks, sparsity)
    query, key, value = (torch.randn(b, h, t, k, dtype=dtype, requires_grad=True) for _ in range(3))
    flops = 4 * b * h * k * int(seen.dense(query.device).sum())
    moved = {"fwd": 4 * query.nbytes, "bwd": 7 * query.nbytes}
    return farm.Inputs(query, key, value, seen, flops={"fwd": flops, "bwd": 2 * flops}, bytes=moved)


def _with_pattern(q: Tensor, k: Tensor, v: Tensor, mask: AttentionMask) -> tuple[Any, ...]:
    if mask.chosen is None:
        return q, k, v, Pattern.band(mask.size, mask.reach, 0 if mask.causal else mask.reach, device=q.device)
    if mask.block == 1:
        return q, k, v, Pattern.from_mask(mask.dense(q.device))
    return q, k, v, Pattern.from_blocks(mask.chosen, mask.block, shape=mask.size, causal=mask.causal)


sparse_attention.provider("fused", prepare=_with_pattern)(attention)


def _with_bias(q: Tensor, k: Tensor, v: Tensor, mask: AttentionMask) -> tuple[Tensor, ...]:
    """SDPA would turn a boolean mask into this on every call."""
    return q, k, v, q.new_zeros(1, 1, mask.size, mask.size).masked_fill_(~mask.dense(q.device), -torch.inf)


@sparse_attention.reference("sdpa", prepare=_with_bias)
def sdpa(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, bias)


@sparse_attention.provider("sdpa_cudnn", prepare=_with_bias)
def sdpa_cudnn(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Whether torch tries cuDNN first by itself depends on its version and on the card."""
    with sdpa_kernel(_CUDNN_FIRST, set_priority=True):
        return sdpa(q, k, v, bias)


def block_mask(mask: AttentionMask, tile: int, device: torch.device) -> BlockMask:
    sees = mask.rule()
    return create_block_mask(lambda b, h, query, key: sees(query, key), 1, 1, mask.size, mask.size, device, tile)


def _with_block_mask(q: Tensor, k: Tensor, v: Tensor, mask: AttentionMask) -> tuple[Any, ...]:
    if q.requires_grad and not q.is_cuda:
        raise farm.Skip("on a CPU, FlexAttention runs only in the mode `inference`")
    return q, k, v, block_mask(mask, _FLEX_TILE, q.device)


def _with_fine_block_mask(q: Tensor, k: Tensor, v: Tensor, mask: AttentionMask) -> tuple[Any, ...]:
    usual, fine = _with_block_mask(q, k, v, mask)[3], block_mask(mask, _FINE_TILE, q.device)
    if fine.to_dense().sum() * _FINE_TILE**2 > _WORTH_FINE_TILES * usual.to_dense().sum() * _FLEX_TILE**2:
        raise farm.Skip(f"tiles of {_FINE_TILE} would leave out little more of this mask than tiles of {_FLEX_TILE}")
    return q, k, v, fine


@functools.cache
def _compiled_flex(mode: str | None) -> Any:
    """With `fullgraph`, it fails rather than fall back to the eager form, which stores every score."""
    return torch.compile(flex_attention, dynamic=False, fullgraph=True, mode=mode)


@sparse_attention.provider("flex", prepare=_with_block_mask)
def flex(q: Tensor, k: Tensor, v: Tensor, tiles: BlockMask) -> Tensor:
    return _compiled_flex(None)(q, k, v, block_mask=tiles)


# Only autotuning has kernels for the finer tiles: the default one's own tiles are larger.
@sparse_attention.provider("flex_autotune_64", prepare=_with_fine_block_mask)
@sparse_attention.provider("flex_autotune", prepare=_with_block_mask)
def flex_autotune(q: Tensor, k: Tensor, v: Tensor, tiles: BlockMask) -> Tensor:
    return _compiled_flex(autotuning_mode())(q, k, v, block_mask=tiles)
