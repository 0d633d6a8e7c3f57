"""At a kink, such as ReLU's, rounding decides which side a value falls on, and the gradient jumps."""

import re
from collections.abc import Iterable

import torch

from farm.measuring.checking import storages
from farm.measuring.checking.errors import Errors

_KINKED = re.compile(
    r"(Relu|Threshold|LeakyRelu|Prelu|Hard|Clamp|Abs|Max|Min|Amax|Amin|AdaptiveMaxPool|Topk)\w*Backward"
)
_LARGEST_NORM = 0.25


def has_kink(outputs: Iterable[torch.Tensor]) -> bool:
    """Among the operations that made them."""
    waiting, seen = [one.grad_fn for one in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            if _KINKED.match(node.name()):
                return True
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
    return False


def nudge(tensors: Iterable[torch.Tensor], share: float) -> None:
    """Moves each value by up to this share, as rounding would."""
    for tensor in tensors:
        values = storages.writable(tensor).view(tensor.dtype)
        generator = torch.Generator(values.device).manual_seed(0)
        values.mul_(torch.empty_like(values).uniform_(1 - share, 1 + share, generator=generator))


def explains(nudged: Errors, found: Errors, actual: torch.Tensor, truth: torch.Tensor, floor: float) -> bool:
    """Whether an error is like the reference's on nudged inputs: no larger, and with no bias."""
    if not (found.norm_ratio <= min(2 * nudged.norm_ratio, _LARGEST_NORM) and found.worst <= 4 * nudged.worst):
        return False
    gain = float((actual.to(truth.dtype) * truth).sum() / truth.square().sum())
    return abs(gain - 1) <= floor + found.norm_ratio / 2
