"""Loading and storing tiles: through Hopper's copy engine where it can serve, else through pointers.

The engine spares the registers that addresses and masks would take, which these kernels have none of to spare.
It needs rows of a multiple of 16 bytes, and it stops only at a tensor's edge, so it cannot serve `cu_seqlens`.
"""

from collections.abc import Iterable
from typing import TypeAlias

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from farm_kernels.launching import copy_engine_serves, dense_strides
from farm_kernels.primitives import HAS_ASSEMBLY
from farm_kernels.replaying import descriptor

Source: TypeAlias = torch.Tensor | TensorDescriptor | None


def engine_serves(tensors: Iterable[torch.Tensor | None], bounds: torch.Tensor | None) -> bool:
    return bounds is None and copy_engine_serves([tensor for tensor in tensors if tensor is not None])


def token_source(tensor: torch.Tensor | None, tokens: int, columns: int, by_engine: bool) -> Source:
    """Of [..., tokens, heads, columns]."""
    if tensor is None or not by_engine:
        return tensor
    tensor = tensor.flatten(0, -4)
    return descriptor(tensor, tensor.shape, dense_strides(tensor.shape), [1, tokens, 1, columns])


def state_source(tensor: torch.Tensor | None, keys: int, values: int, by_engine: bool) -> Source:
    """Of [states, 1, keys, values]."""
    if tensor is None or not by_engine:
        return tensor
    tensor = tensor.flatten(0, 1)
    return descriptor(tensor, tensor.shape, dense_strides(tensor.shape), [1, keys, values])


@triton.jit
def load_tokens(
    source: tl.tensor,
    place: tl.tuple,
    column: tl.tensor,
    WIDTH: tl.constexpr,
    TOKENS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """`place` is the sequence, its first token, the tile's offset in it, the tokens from there on, the head and H."""
    if isinstance(source, tl.tensor_descriptor):
        tile = source.load(_coordinates(place, column)).reshape(TOKENS, COLUMNS)
    else:
        pointers, inside = _token_pointers(source, place, column, WIDTH, TOKENS, COLUMNS)
        tile = tl.load(pointers, inside, other=0.0)
    return tile


@triton.jit
def store_tokens(target: tl.tensor, place: tl.tuple, column: tl.tensor, WIDTH: tl.constexpr, tile: tl.tensor) -> None:
    if isinstance(target, tl.tensor_descriptor):
        target.store(_coordinates(place, column), tile.to(target.dtype).reshape(target.block_shape))
    else:
        pointers, inside = _token_pointers(target, place, column, WIDTH, tile.shape[0], tile.shape[1])
        tl.store(pointers, tile, inside)


@triton.jit
def finish_stores(target: tl.tensor) -> None:
    """Before the same places are written again. Triton waits only until the engine has read what it is to store."""
    if HAS_ASSEMBLY and isinstance(target, tl.tensor_descriptor):
        tl.inline_asm_elementwise("cp.async.bulk.wait_group 0; mov.u32 $0, 0;", "=r", [], tl.int32, False, 1)
    tl.debug_barrier()


@triton.jit
def load_state(
    pointer: tl.tensor, place: tl.tuple, K: tl.constexpr, V: tl.constexpr, KEYS: tl.constexpr, VALUES: tl.constexpr
) -> tl.tensor:
    """`place` is the state's number, the first key and the first value."""
    pointers, inside = _state_pointers(pointer, place, K, V, KEYS, VALUES)
    return tl.load(pointers, inside, other=0.0)


@triton.jit
def store_state(target: tl.tensor, place: tl.tuple, K: tl.constexpr, V: tl.constexpr, tile: tl.tensor) -> None:
    if isinstance(target, tl.tensor_descriptor):
        target.store([place[0].to(tl.int32), place[1], place[2]], tile.to(target.dtype).reshape(target.block_shape))
    else:
        pointers, inside = _state_pointers(target, place, K, V, tile.shape[0], tile.shape[1])
        tl.store(pointers, tile, inside)


@triton.jit
def chunk_at(whole: tl.tuple, step: tl.tensor, CHUNK: tl.constexpr, REVERSE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Of the span whose place is `whole`: the place of a step's chunk, and its number."""
    chunk = tl.cdiv(whole[3], CHUNK) - 1 - step if REVERSE else step
    tokens = tl.minimum(whole[3] - chunk * CHUNK, CHUNK)
    return (whole[0], whole[1], whole[2] + chunk * CHUNK, tokens, whole[4], whole[5]), chunk


@triton.jit
def store_output(
    target: tl.tensor, output: tl.tuple, place: tl.tuple, value: tl.tensor, V: tl.constexpr, o: tl.tensor
) -> None:
    store_tokens(target, (output[0], output[1], place[2], place[3], place[4], place[5]), value, V, o.T)


@triton.jit
def _coordinates(place: tl.tuple, column: tl.tensor) -> list[tl.tensor]:
    sequence, _, offset, _, head, _ = place
    return [sequence.to(tl.int32), tl.cast(offset, tl.int32), head, tl.cast(column, tl.int32)]


@triton.jit
def _token_pointers(
    base: tl.tensor,
    place: tl.tuple,
    column: tl.tensor,
    WIDTH: tl.constexpr,
    TOKENS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    _, begin, offset, count, head, heads = place
    rows, columns = tl.arange(0, TOKENS)[:, None], column + tl.arange(0, COLUMNS)[None, :]
    first = base + ((begin + offset) * heads + head) * WIDTH
    return first + rows * (heads * WIDTH) + columns, (rows < count) & (columns < WIDTH)


@triton.jit
def _state_pointers(
    base: tl.tensor, place: tl.tuple, K: tl.constexpr, V: tl.constexpr, KEYS: tl.constexpr, VALUES: tl.constexpr
) -> tuple[tl.tensor, ...]:
    keys, values = place[1] + tl.arange(0, KEYS)[:, None], place[2] + tl.arange(0, VALUES)[None, :]
    return base + place[0].to(tl.int64) * K * V + keys * V + values, (keys < K) & (values < V)
