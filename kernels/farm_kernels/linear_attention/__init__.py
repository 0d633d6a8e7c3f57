"""Gated linear attention and retention, in several schedules."""

from farm_kernels.linear_attention.gla import chunk_gla, fused_chunk_gla, fused_recurrent_gla
from farm_kernels.linear_attention.retention import (
    chunk_retention,
    fused_chunk_retention,
    fused_recurrent_retention,
    naive_retention,
    parallel_retention,
)

__all__ = [
    "chunk_gla",
    "chunk_retention",
    "fused_chunk_gla",
    "fused_chunk_retention",
    "fused_recurrent_gla",
    "fused_recurrent_retention",
    "naive_retention",
    "parallel_retention",
]
