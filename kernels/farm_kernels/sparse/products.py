"""Products of tiles on tensor cores, at fp32's accuracy for fp32.

An fp32 operand is split into two TF32 parts or three bf16 ones, and the products of parts that matter are summed.
Triton's own `tf32x3` and `bf16x6` also search every partial product for NaN. Here a tile is searched once, at its end.

Hopper takes the left operand from registers, in any order. The right one's parts go back through shared memory, where
TF32 must lie along the depth. A FLIPPED kernel computes bᵀ·aᵀ, which spares b both.
"""

import triton
import triton.language as tl

from farm_kernels.launching import INTERPRETED
from farm_kernels.primitives import nearest_tf32

# The interpreter's bf16 products are wrong. Each part is exact in either type.
_BF16_PART = tl.constexpr(tl.float32 if INTERPRETED else tl.bfloat16)


@triton.jit
def multiply_add(a: tl.tensor, b: tl.tensor, total: tl.tensor, SPLIT: tl.constexpr) -> tl.tensor:
    # Tensor cores round their sums toward zero. So the small products come first, and the long sum is kept outside.
    if SPLIT == "tf32x3":
        a_high, a_low = _tf32_parts(a)
        b_high, b_low = _tf32_parts(b)
        part = tl.dot(a_low, b_high, input_precision="tf32")
        part = tl.dot(a_high, b_low, part, input_precision="tf32")
        total += tl.dot(a_high, b_high, part, input_precision="tf32")
    elif SPLIT == "bf16x6":
        a_high, a_middle, a_low = _bf16_parts(a)
        b_high, b_middle, b_low = _bf16_parts(b)
        part = tl.dot(a_low, b_high)
        part = tl.dot(a_high, b_low, part)
        part = tl.dot(a_middle, b_middle, part)
        part = tl.dot(a_middle, b_high, part)
        part = tl.dot(a_high, b_middle, part)
        total += tl.dot(a_high, b_high, part)
    else:
        total = tl.dot(a, b, total)
    return total


@triton.jit
def tile_of_product(
    a_rows: tl.tensor,
    b_columns: tl.tensor,
    row_inside: tl.tensor,
    column_inside: tl.tensor,
    a_stride: tl.tensor,
    b_stride: tl.tensor,
    depth: tl.tensor,
    DEPTH: tl.constexpr,
    SPLIT: tl.constexpr,
    FLIPPED: tl.constexpr,
) -> tl.tensor:
    """`a_rows` is [rows, 1] pointers and `b_columns` [1, columns]. The strides are along the depth."""
    if FLIPPED:
        a_rows, b_columns = tl.trans(b_columns), tl.trans(a_rows)
        row_inside, column_inside = tl.trans(column_inside), tl.trans(row_inside)
        a_stride, b_stride = b_stride, a_stride
    inner = tl.arange(0, DEPTH)
    a_tile, b_tile = a_rows + inner[None, :].to(tl.int64) * a_stride, b_columns + inner[:, None].to(tl.int64) * b_stride
    total = tl.zeros([a_rows.shape[0], b_columns.shape[1]], tl.float32)
    for start in range(0, depth, DEPTH):
        done = tl.cast(start, tl.int64)
        a = tl.load(a_tile + done * a_stride, row_inside & (inner[None, :] < depth - start), other=0.0)
        b = tl.load(b_tile + done * b_stride, column_inside & (inner[:, None] < depth - start), other=0.0)
        total = multiply_add(a, b, total, SPLIT)
    if SPLIT is not None:  # noqa: SIM102 (this condition is settled when compiling)
        if is_spoilt(total):  # the parts of an infinity are NaN
            total = tl.zeros_like(total)
            for _ in range(depth):
                total += tl.load(a_rows, row_inside, other=0.0) * tl.load(b_columns, column_inside, other=0.0)
                a_rows += a_stride
                b_columns += b_stride
    if FLIPPED:
        total = tl.trans(total)
    return total


@triton.jit
def is_spoilt(total: tl.tensor) -> tl.tensor:
    # For sm_100, Triton 3.6 and 3.7 cannot compile a sum of the rows' sums.
    return ~(tl.abs(tl.sum(total)) < float("inf"))


@triton.jit
def _tf32_parts(x: tl.tensor) -> tuple[tl.tensor, ...]:
    high = nearest_tf32(x)
    return high, x - high


@triton.jit
def _bf16_parts(x: tl.tensor) -> tuple[tl.tensor, ...]:
    high = _leading_bits(x)
    middle = _leading_bits(x - high)
    return high.to(_BF16_PART), middle.to(_BF16_PART), (x - high - middle).to(_BF16_PART)


@triton.jit
def _leading_bits(x: tl.tensor) -> tl.tensor:
    return (x.to(tl.int32, bitcast=True) & -0x10000).to(tl.float32, bitcast=True)
