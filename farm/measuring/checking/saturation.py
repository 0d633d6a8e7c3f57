"""Where a softmax saturates, its gradient is a difference of two nearly equal terms.

torch's own backward pass rounds both alike, so they cancel exactly. FlashAttention works one of them out from its
rounded output, and is left with that rounding. This finds how far such rounding moves the reference's gradients.
"""

import re
from typing import Any

import torch

from farm.measuring.compat import torch_internals

NODES = re.compile(r"(Safe|Log)?SoftmaxBackward|ScaledDotProduct")  # of autograd's graph
_ATTENTION = re.compile(r"_scaled_dot_product_\w+_backward")


class RoundedSums(torch_internals.OperatorMode):
    """Inside, the sum that each row of a softmax's backward pass subtracts is off by this share of its usual size."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._share = share

    def on_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = operator.__name__.partition(".")[0]
        if _ATTENTION.fullmatch(name):
            at = 5 if "efficient" in name else 4  # the output, whose product with its gradient is that sum
            error = self._errors(_norms(args[at], -1) / args[at].shape[-1])
            args = (*args[:at], args[at].clone().addcmul_(args[0].sign(), error), *args[at + 1 :])
        result = operator(*args, **kwargs)
        if name == "_softmax_backward_data":
            gradient, weights, axis = args[:3]
            result.addcmul_(weights, self._errors(_usual_sums(gradient, weights, axis)))
        elif name == "_log_softmax_backward_data":
            gradient, logs, axis = args[:3]
            result.addcmul_(logs.exp(), self._errors(_norms(gradient, axis)))
        return result

    def _errors(self, sizes: torch.Tensor) -> torch.Tensor:
        generator = torch.Generator(sizes.device).manual_seed(0)
        return sizes * self._share * (2 * torch.empty_like(sizes).bernoulli_(generator=generator) - 1)


def _usual_sums(gradient: torch.Tensor, weights: torch.Tensor, axis: int) -> torch.Tensor:
    """A row's own may be small by chance. In attention, a column's size is that of its key's value."""
    if gradient.dim() > 1 and axis in (-1, gradient.dim() - 1):
        terms = weights @ _norms(gradient, -2).mT / gradient.size(-2) ** 0.5
    else:
        terms = _norms(gradient, axis) / gradient.size(axis) ** 0.5
    return terms * _norms(weights, axis)


def _norms(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    return torch.linalg.vector_norm(tensor, dim=axis, keepdim=True)
