"""What both kinds of attention kernel use to reach their operands, which are [B, H, T, size]."""

import triton
import triton.language as tl

# Lower than any score but finite, so that a row with no entries so far gives zeros and not NaN.
LOWEST = tl.constexpr(-3e38)


@triton.jit
def start_of(ptr: tl.tensor, sequence: tl.tensor, heads: tl.tensor, strides: tl.tuple) -> tl.tensor:
    """`sequence` counts every head of every batch. `strides` are the batch's and the head's."""
    return ptr + (sequence // heads).to(tl.int64) * strides[0] + (sequence % heads).to(tl.int64) * strides[1]


@triton.jit
def load_rows(ptr: tl.tensor, is_inside: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """`ptr` and `is_inside` are columns. With None, every row is inside."""
    features = tl.arange(0, BLOCK)[None, :]
    if is_inside is None:
        rows = tl.load(ptr + features) if SIZE == BLOCK else tl.load(ptr + features, features < SIZE, other=0.0)
    else:
        rows = tl.load(ptr + features, is_inside if SIZE == BLOCK else is_inside & (features < SIZE), other=0.0)
    return rows


@triton.jit
def store_rows(ptr: tl.tensor, is_inside: tl.tensor, rows: tl.tensor, SIZE: tl.constexpr) -> None:
    features = tl.arange(0, rows.shape[1])[None, :]
    tl.store(ptr + features, rows, is_inside if rows.shape[1] == SIZE else is_inside & (features < SIZE))
