"""The softmax of each row's entries, and its gradient.

A short row is read once, into the registers of a warp or part of one. A long row has a program, which reads it twice.
"""

import torch
import triton
import triton.language as tl

from farm_kernels.replaying import launch
from farm_kernels.sparse.configs import Softmax
from farm_kernels.sparse.layout import Layout
from farm_kernels.sparse.slots import count_blocks

_STREAMED = tl.constexpr(2048)


def normalise(x: torch.Tensor, dy: torch.Tensor | None, out: torch.Tensor, layout: Layout, config: Softmax) -> None:
    """With `dy`, x is the softmax, and `out` gets the gradient of its input."""
    blocks = count_blocks(layout, config.rows)
    launch(
        sparse_softmax, (x.shape[0] * blocks,),
        x, dy, out, layout.spans, x.stride(0), 0 if dy is None else dy.stride(0),
        layout.entries, layout.rows, layout.long_rows, blocks,
        config.rows, config.lanes, config.chunks, layout.long_rows > 0, num_warps=config.warps,
    )  # fmt: skip


@triton.jit(do_not_specialize=["x_stride", "dy_stride", "entries", "rows", "long_rows", "blocks"])
def sparse_softmax(
    x_ptr: tl.tensor,
    dy_ptr: tl.tensor,
    out_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    x_stride: tl.tensor,
    dy_stride: tl.tensor,
    entries: tl.tensor,
    rows: tl.tensor,
    long_rows: tl.tensor,
    blocks: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    CHUNKS: tl.constexpr,
    HAS_LONG_ROWS: tl.constexpr,
) -> None:
    batch, block = (tl.program_id(0) // blocks).to(tl.int64), (tl.program_id(0) % blocks).to(tl.int64)
    x_ptr += batch * x_stride
    out_ptr += batch * entries
    if dy_ptr is not None:
        dy_ptr += batch * dy_stride

    if HAS_LONG_ROWS and block < long_rows:
        first, last = tl.load(spans_ptr + 3 * block + 1), tl.load(spans_ptr + 3 * block + 2)
        if dy_ptr is None:
            _stream_softmax(x_ptr + first, out_ptr + first, last - first)
        else:
            _stream_gradient(x_ptr + first, dy_ptr + first, out_ptr + first, last - first)
    else:
        rank = long_rows + (block - long_rows) * ROWS + tl.arange(0, ROWS)[:, None]
        entry = tl.load(spans_ptr + 3 * rank + 1, rank < rows, other=0) + tl.arange(0, LANES)[None, :]
        left = tl.load(spans_ptr + 3 * rank + 2, rank < rows, other=0) - entry
        if dy_ptr is None:
            _hold_softmax(x_ptr + entry, out_ptr + entry, left, CHUNKS)
        else:
            _hold_gradient(x_ptr + entry, dy_ptr + entry, out_ptr + entry, left, CHUNKS)


@triton.jit
def _hold_softmax(x_ptr: tl.tensor, y_ptr: tl.tensor, left: tl.tensor, CHUNKS: tl.constexpr) -> None:
    x = _load_chunks(x_ptr, left, CHUNKS, -float("inf"))
    largest = x[0]
    for chunk in tl.static_range(1, CHUNKS):
        largest = tl.maximum(largest, x[chunk])
    largest = tl.max(largest, 1, keep_dims=True)
    powers: tl.tuple = ()
    total = tl.zeros(left.shape, tl.float32)
    for chunk in tl.static_range(CHUNKS):
        powers += (tl.exp(x[chunk] - largest),)
        total += powers[chunk]
    scale = 1 / tl.sum(total, 1, keep_dims=True)
    for chunk in tl.static_range(CHUNKS):
        tl.store(y_ptr + chunk * left.shape[1], powers[chunk] * scale, chunk * left.shape[1] < left)


@triton.jit
def _hold_gradient(
    y_ptr: tl.tensor, dy_ptr: tl.tensor, dx_ptr: tl.tensor, left: tl.tensor, CHUNKS: tl.constexpr
) -> None:
    y, dy = _load_chunks(y_ptr, left, CHUNKS, 0.0), _load_chunks(dy_ptr, left, CHUNKS, 0.0)
    products = tl.zeros(left.shape, tl.float32)
    for chunk in tl.static_range(CHUNKS):
        products += y[chunk] * dy[chunk]
    mean = tl.sum(products, 1, keep_dims=True)
    for chunk in tl.static_range(CHUNKS):
        tl.store(dx_ptr + chunk * left.shape[1], y[chunk] * (dy[chunk] - mean), chunk * left.shape[1] < left)


@triton.jit
def _load_chunks(ptr: tl.tensor, left: tl.tensor, CHUNKS: tl.constexpr, other: tl.constexpr) -> tl.tuple:
    """Chunks of [rows, lanes]. In one wide tile, a row would be spread over all the warps."""
    chunks: tl.tuple = ()
    for chunk in tl.static_range(CHUNKS):
        chunks += (tl.load(ptr + chunk * left.shape[1], chunk * left.shape[1] < left, other=other).to(tl.float32),)
    return chunks


@triton.jit
def _stream_softmax(x_ptr: tl.tensor, y_ptr: tl.tensor, length: tl.tensor) -> None:
    within = tl.arange(0, _STREAMED)
    largest = tl.full([], -3.4028234663852886e38, tl.float32)  # finite, since a row may begin with many -inf
    total = tl.zeros([], tl.float32)
    for start in range(0, length, _STREAMED):
        x = tl.load(x_ptr + start + within, within < length - start, other=-float("inf")).to(tl.float32)
        larger = tl.maximum(largest, tl.max(x))
        total = total * tl.exp(largest - larger) + tl.sum(tl.exp(x - larger))
        largest = larger
    for start in range(0, length, _STREAMED):
        x = tl.load(x_ptr + start + within, within < length - start).to(tl.float32)
        tl.store(y_ptr + start + within, tl.exp(x - largest) * (1 / total), within < length - start)


@triton.jit
def _stream_gradient(y_ptr: tl.tensor, dy_ptr: tl.tensor, dx_ptr: tl.tensor, length: tl.tensor) -> None:
    within = tl.arange(0, _STREAMED)
    products = tl.zeros([_STREAMED], tl.float32)
    for start in range(0, length, _STREAMED):
        y = tl.load(y_ptr + start + within, within < length - start, other=0.0).to(tl.float32)
        products += y * tl.load(dy_ptr + start + within, within < length - start, other=0.0).to(tl.float32)
    mean = tl.sum(products)
    for start in range(0, length, _STREAMED):
        y = tl.load(y_ptr + start + within, within < length - start).to(tl.float32)
        dy = tl.load(dy_ptr + start + within, within < length - start).to(tl.float32)
        tl.store(dx_ptr + start + within, y * (dy - mean), within < length - start)
