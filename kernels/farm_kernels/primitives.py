"""What several families' Triton kernels use."""

import triton
import triton.language as tl

from farm_kernels.launching import INTERPRETED

HAS_ASSEMBLY = tl.constexpr(not INTERPRETED)


@triton.jit
def halves(tile: tl.tensor) -> tuple[tl.tensor, ...]:
    """The left and the right. Each value stays with its thread."""
    return tile.reshape(tile.shape[0], 2, tile.shape[1] // 2).permute(0, 2, 1).split()
