"""Two-operand contractions with sums and table look-ups in their indices: products, attention and convolutions."""

from farm_kernels.einsum.functional import einsum
from farm_kernels.einsum.shifting import shift

__all__ = ["einsum", "shift"]
