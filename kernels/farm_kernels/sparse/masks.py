"""The benchmarks' masks."""

import torch

KINDS = ("uniform", "banded", "full_rows")
_FULL_ROWS = 4


def make_mask(kind: str, size: int, sparsity: float) -> torch.Tensor:
    """[size, size]. `full_rows` is `uniform` with a few rows filled, and `banded` has about `uniform`'s entries."""
    if kind not in KINDS:
        raise ValueError(f"mask is {kind!r}; it must be one of {', '.join(KINDS)}")
    if kind == "banded":
        reach = round(size * (1 - sparsity**0.5))
        return torch.ones(size, size, dtype=torch.bool).triu(-reach).tril(reach)
    mask = torch.rand(size, size) >= sparsity
    if kind == "full_rows":
        mask[:: -(-size // _FULL_ROWS)] = True
    return mask
