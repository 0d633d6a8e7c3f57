"""Scores in bf16 often tie, and then several sets of indices are right. `compare` says what is asked of them."""

import torch

import farm

Picks = tuple[torch.Tensor, torch.Tensor]


def picks_the_same_scores(actual: Picks, expected: Picks, scores: torch.Tensor, k: int) -> bool:
    values, indices = actual
    torch.testing.assert_close(values, expected[0], rtol=0, atol=0)
    are_distinct = indices.sort().values.diff().ne(0).all()
    return bool(are_distinct) and torch.equal(scores.gather(-1, indices), values)


@farm.benchmark(compare=picks_the_same_scores)
def top_k(tokens: int = 512, experts: int = 256, k: int = 8) -> farm.Inputs:
    return farm.Inputs(torch.randn(tokens, experts, dtype=torch.bfloat16), k)


@top_k.reference("torch")
def by_topk(scores: torch.Tensor, k: int) -> Picks:
    return scores.topk(k)


@top_k.provider("sort")
def by_sorting(scores: torch.Tensor, k: int) -> Picks:
    values, indices = scores.sort(stable=True)
    return values[:, -k:].flip(1), indices[:, -k:].flip(1)
