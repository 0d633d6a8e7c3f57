"""What several families' Triton kernels use."""

import triton
import triton.language as tl

from farm_kernels.launching import INTERPRETED

HAS_ASSEMBLY = tl.constexpr(not INTERPRETED)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def halves(tile: tl.tensor) -> tuple[tl.tensor, ...]:
    """The left and the right. Each value stays with its thread."""
    return tile.reshape(tile.shape[0], 2, tile.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit
def nearest_tf32(x: tl.tensor) -> tl.tensor:
    """Of fp32 numbers that are not NaN. Tensor cores would truncate."""
    return ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


@triton.jit
def rounded_product(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """x · y in fp32, for a sum in which a thread may have only one term.

    A plain product would be fused into the first addition across threads. Each would then round the sum differently,
    and they would race to store it.
    """
    return tl.fma(x.to(tl.float32), y.to(tl.float32), 0.0)
