"""The masks of the attention benchmark, as rules, which is how FlexAttention is at its fastest."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from farm_kernels.launching import cdiv

KINDS = ("banded", "blocks", "bigbird", "uniform")


@dataclass(frozen=True)
class AttentionMask:
    """Every query sees itself, so no row is empty."""

    size: int
    causal: bool
    reach: int = 0  # of a band, to either side
    block: int = 1
    chosen: Tensor | None = None  # boolean, for each pair of blocks; None for a band

    def rule(self) -> Callable[[Tensor, Tensor], Tensor]:
        """Whether queries see keys, by their positions."""
        causal, reach, block, chosen = self.causal, self.reach, self.block, self.chosen

        def sees(query: Tensor, key: Tensor) -> Tensor:
            if chosen is None:
                return (query - key <= reach) & (key - query <= (0 if causal else reach))
            is_chosen = chosen[query, key] if block == 1 else chosen[query // block, key // block]
            return is_chosen & (key <= query) if causal else is_chosen

        return sees

    def dense(self, device: torch.device) -> Tensor:
        positions = torch.arange(self.size, dtype=torch.int32, device=device)
        return self.rule()(positions[:, None], positions)


def make_attention_mask(
    kind: str, size: int, causal: bool, reach: int, block: int, picks: int, sparsity: float
) -> AttentionMask:
    if kind not in KINDS:
        raise ValueError(f"mask is {kind!r}; it must be one of {', '.join(KINDS)}")
    if reach < 0 or picks < 0 or block < 1 or not 0 <= sparsity <= 1:
        raise ValueError("reach and picks must be at least 0, block at least 1, and sparsity from 0 to 1")
    if kind == "banded":
        return AttentionMask(size, causal, reach)
    if kind == "uniform":
        return AttentionMask(size, causal, chosen=(torch.rand(size, size) >= sparsity).fill_diagonal_(True))
    count = cdiv(size, block)
    everything = torch.ones(count, count, dtype=torch.bool)
    if kind == "bigbird":
        fixed = everything.triu(-1).tril(1)
        fixed[[0, -1]] = fixed[:, [0, -1]] = True
    else:
        fixed = torch.eye(count, dtype=torch.bool)
    free = (everything.tril() if causal else everything) & ~fixed
    drawn = torch.rand(count, count).masked_fill(~free, -1).topk(min(picks, count)).indices
    return AttentionMask(size, causal, block=block, chosen=fixed | (free & (~everything).scatter(1, drawn, True)))
