"""Sparse attention, fused or in three steps: scores at the stored positions, a softmax, and a weighted sum."""

from farm_kernels.sparse.functional import attention, masked_matmul, sddmm, softmax, spmm
from farm_kernels.sparse.pattern import Pattern

__all__ = ["Pattern", "attention", "masked_matmul", "sddmm", "softmax", "spmm"]
