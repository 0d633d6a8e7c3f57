"""LayerNorm over the last axis."""

from farm_kernels.layernorm.functional import layer_norm
from farm_kernels.layernorm.module import LayerNorm

__all__ = ["LayerNorm", "layer_norm"]
