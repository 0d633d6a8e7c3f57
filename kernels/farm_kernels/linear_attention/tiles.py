"""Multiplying tiles in a precision that suits the inputs.

Decayed operands need the range of an 8-bit exponent. So bf16 inputs are multiplied in bf16, fp16 inputs in TF32,
which has their mantissa, and fp32 inputs in three TF32 products.
"""

import torch
import triton
import triton.language as tl

from farm_kernels.primitives import nearest_tf32


def precision_of(dtype: torch.dtype) -> str:
    return {torch.bfloat16: "bf16", torch.float16: "tf32", torch.float32: "tf32x3"}[dtype]


@triton.jit
def operand(tile: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """The tile, rounded to what a product will see of it."""
    if PRECISION == "bf16":
        rounded = tile.to(tl.bfloat16)
    elif PRECISION == "tf32" and tile.dtype == tl.float32:
        nearest = nearest_tf32(tile)
        rounded = tl.where(tile == tile, nearest, tile)
    else:
        rounded = tile.to(tl.float32)
    return rounded


@triton.jit
def product(left: tl.tensor, right: tl.tensor, total: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """`total + left @ right`; `total` may be None."""
    if PRECISION == "bf16":
        result = tl.dot(operand(left, PRECISION), operand(right, PRECISION), total)
    else:
        result = tl.dot(operand(left, PRECISION), operand(right, PRECISION), total, input_precision=PRECISION)
    return result


@triton.jit
def exact_product(values: tl.tensor, weights: tl.tensor, total: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """`total + values @ weights` for weights of 0, ½ and 1, with next to no rounding of the values."""
    if values.dtype != tl.float32:
        result = tl.dot(values, weights.to(values.dtype), total)
    elif PRECISION == "bf16":
        high = values.to(tl.bfloat16)
        result = tl.dot(high, weights.to(tl.bfloat16), total)
        result = tl.dot((values - high).to(tl.bfloat16), weights.to(tl.bfloat16), result)
    else:
        result = tl.dot(values, weights, total, input_precision="tf32x3")
    return result
