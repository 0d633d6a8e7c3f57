"""At a kink, such as ReLU's, rounding decides which side a value falls on, and the gradient jumps."""

import re
from collections.abc import Iterable

import torch

from farm.measuring.checking import storages
from farm.measuring.checking.errors import Errors

NODES = re.compile(
    r"(Relu|Threshold|LeakyRelu|Prelu|Hard|Clamp|Abs|Max|Min|Amax|Amin|AdaptiveMaxPool|Topk)\w*Backward"
)  # of autograd's graph
_LARGEST_NORM = 0.25
_MOST_TRIALS, _FEW_VALUES = 6, 2**20


def trials_for(tensors: Iterable[torch.Tensor]) -> int:
    """Of few values, one nudge may happen to move none across a kink."""
    return _MOST_TRIALS if sum(one.numel() for one in tensors) < _FEW_VALUES else 1


def nudge(tensors: Iterable[torch.Tensor], share: float, trial: int) -> None:
    """Moves each value by up to this share, as rounding would."""
    for number, tensor in enumerate(tensors):
        values = storages.writable(tensor).view(tensor.dtype)
        # The terms of a sum must not all move alike.
        generator = torch.Generator(values.device).manual_seed(number * _MOST_TRIALS + trial)
        values.mul_(torch.empty_like(values).uniform_(1 - share, 1 + share, generator=generator))


def explains(nudged: Errors, found: Errors, actual: torch.Tensor, truth: torch.Tensor, floor: float) -> bool:
    """Whether an error is like the reference's on nudged inputs: no larger, and with no bias."""
    if not (found.norm_ratio <= min(2 * nudged.norm_ratio, _LARGEST_NORM) and found.worst <= 4 * nudged.worst):
        return False
    gain = float((actual.to(truth.dtype) * truth).sum() / truth.square().sum())
    return abs(gain - 1) <= floor + found.norm_ratio / 2
