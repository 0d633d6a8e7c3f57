"""Sparse attention in three steps: scores at the stored positions, a softmax over each row's, and a weighted sum."""

from farm_kernels.sparse.functional import masked_matmul, sddmm, softmax, spmm
from farm_kernels.sparse.pattern import Pattern

__all__ = ["Pattern", "masked_matmul", "sddmm", "softmax", "spmm"]
