"""The SwiGLU feed-forward block: y = (silu(x W1ᵀ + b1) ⊙ (x W2ᵀ + b2)) W3ᵀ + b3."""

from farm_kernels.swiglu.functional import swiglu, swiglu_packed
from farm_kernels.swiglu.module import SwiGLU

__all__ = ["SwiGLU", "swiglu", "swiglu_packed"]
