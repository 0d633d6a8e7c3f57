"""Attention's forward and backward pass on [B, H, T, size], each as the launches that a tiling calls for."""

from typing import Any

import torch
from torch import Tensor

from farm_kernels.launching import card_of, cdiv, launcher, next_power_of_2
from farm_kernels.replaying import launch, once_differentiable, replayed
from farm_kernels.sparse.attending import configs, gathers, tiles
from farm_kernels.sparse.pattern import Pattern
from farm_kernels.sparse.tilings.tiling import SIDE, Tiling, flatten, unflatten

WIDEST_HEAD = 256
_NARROWEST_BLOCK = 16  # of a product


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, pattern: Pattern, scale: float) -> Tensor:
        o, lse = _forward(q, k, v, pattern, scale)
        ctx.save_for_backward(q, k, v, o, lse)
        ctx.pattern, ctx.scale = pattern, scale
        return o

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, o, lse = ctx.saved_tensors
        dq, dk, dv = _backward(upstream, q, k, v, o, lse, ctx.pattern, ctx.scale)
        return dq, dk, dv, None, None


# A pattern's signature is quicker to find than those of its tensors, which the operators take.


@replayed
def _forward(q: Tensor, k: Tensor, v: Tensor, pattern: Pattern, scale: float) -> tuple[Tensor, Tensor]:
    return _attend(q, k, v, scale, *flatten(pattern.by_queries))


@replayed
def _backward(
    upstream: Tensor, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, pattern: Pattern, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    return _differentiate(upstream, q, k, v, o, lse, scale, *flatten(pattern.by_queries), *flatten(pattern.by_keys))


def _empty_outputs(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty((*q.shape[:3], v.shape[3])), q.new_empty(q.shape[:3], dtype=torch.float32)


@launcher("sparse_attention", _empty_outputs)
def _attend(
    q: Tensor, k: Tensor, v: Tensor, scale: float, tensors: list[Tensor], numbers: list[int]
) -> tuple[Tensor, Tensor]:
    """The output, and each row's logsumexp in units of log 2."""
    o, lse = _empty_outputs(q, k, v)
    kernels = tiles.attention_tiles, gathers.attention_gathers
    _launch(
        kernels, "forward", [_with_dense_rows(one) for one in (q, k, v)], (o, lse), scale, unflatten(tensors, numbers)
    )
    return o, lse


def _empty_gradients(upstream: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


@launcher("sparse_attention_backward", _empty_gradients)
def _differentiate(
    upstream: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    o: Tensor,
    lse: Tensor,
    scale: float,
    query_tensors: list[Tensor],
    query_numbers: list[int],
    key_tensors: list[Tensor],
    key_numbers: list[int],
) -> tuple[Tensor, Tensor, Tensor]:
    """Each side has a pass of its own, which computes the scores again and needs no atomics."""
    dq, dk, dv = _empty_gradients(upstream, q, k, v)
    q, upstream, k, v = map(_with_dense_rows, (q, upstream, k, v))
    saved = o.contiguous(), lse.contiguous(), lse.new_empty(lse.shape)
    kernels = tiles.attention_tile_gradients, gathers.attention_gathered_gradients
    _launch(kernels, "queries", [q, upstream, k, v], (*saved, dq, None), scale, unflatten(query_tensors, query_numbers))
    _launch(kernels, "keys", [k, v, q, upstream], (*saved, dk, dv), scale, unflatten(key_tensors, key_numbers))
    return dq, dk, dv


def _launch(
    kernels: tuple[Any, Any], side: str, strided: list[Tensor], dense: tuple[Any, ...], scale: float, tiling: Tiling
) -> None:
    """The first of `strided` has the tiling's rows, and the last has its columns and the values' size."""
    (batch, heads, rows, key_size), (_, _, others, value_size) = strided[0].shape, strided[-1].shape
    if not batch * heads * rows:
        return
    blocks = [max(next_power_of_2(size), _NARROWEST_BLOCK) for size in (key_size, value_size)]
    work = configs.Work(side, blocks[0], blocks[1], strided[0].itemsize, card_of(strided[0].device))
    strides = [stride for one in strided for stride in one.stride()[:3]]
    common = (*strided, *dense, *strides, heads, rows, others, scale, key_size, value_size, *blocks)
    strips, spans, masked = len(tiling.strips), len(tiling.spans), len(tiling.bits)
    if strips:
        tile = configs.for_tiles(work, tiling.height)
        launch(
            kernels[0], (batch * heads * strips * (tiling.height // tile.rows),),
            *common, tiling.strips, tiling.tile_columns, tiling.bits, strips,
            tiling.height, masked > 0, len(tiling.tile_columns) > masked + 1, others % SIDE > 0,
            tile.rows, tile.step, "tf32x3" if work.element_bytes == 4 else "tf32",
            num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip
    if spans:
        gather = configs.for_gathers(work)
        launch(
            kernels[1], (batch * heads * cdiv(spans, gather.slots),),
            *common, tiling.spans, tiling.entry_columns, spans, strips > 0, gather.slots, gather.unroll,
            num_warps=gather.warps,
        )  # fmt: skip


def _with_dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(3) == 1 or x.shape[3] == 1 else x.contiguous()
