"""The rule for a small change to an input, as an optimizer's step is: leaving it out would be within the tolerance."""

import torch

from farm.measuring.checking import errors, mismatch

_SMALL = 20  # times the allowed error
_FEWEST_CHANGED = 32
_LEEWAY = 0.3
_CHUNK = 2**22


class Update:
    """A provider must move the elements about as far as the reference does, in the same direction."""

    def __init__(self, before: torch.Tensor, own: torch.Tensor, truth: torch.Tensor) -> None:
        self._before, self._truth = before, truth
        # Rounding to nearest makes the whole rounded step, and rounding at random makes the exact one.
        shares = [self._share(own), self._share(truth), 1.0]
        self._least, self._most = min(shares) - _LEEWAY * abs(min(shares)), max(shares) * (1 + _LEEWAY)

    @classmethod
    def if_small(cls, before: torch.Tensor, own: torch.Tensor, truth: torch.Tensor, allowed: float) -> "Update | None":
        if (before.shape, before.dtype) != (own.shape, own.dtype) or own.is_complex():
            return None
        if not errors.measure(before, truth).norm_ratio < _SMALL * allowed:
            return None
        return cls(before, own, truth) if (truth.to(own.dtype) != before).count_nonzero() >= _FEWEST_CHANGED else None

    def judge(self, actual: torch.Tensor) -> None:
        if self._least <= (share := self._share(actual)) <= self._most:
            return
        expected = self._truth.to(actual.dtype)
        gaps = (actual.detach() - expected).abs().nan_to_num(0).reshape(-1)
        reason = f"moves {share:.2g} times as far as in the reference"
        raise mismatch.located(reason, None, gaps > 0, int(gaps.argmax()), actual, expected)

    def _share(self, after: torch.Tensor) -> float:
        """Of the truth's step, rounded to the dtype."""
        along = whole = 0.0
        chunks = (one.detach().reshape(-1).split(_CHUNK) for one in (after, self._truth, self._before))
        for moved, truth, before in zip(*chunks, strict=True):
            step = (truth.to(before.dtype).double() - before.double()).nan_to_num(0, 0, 0)
            along += float((moved.double() - before.double()).nan_to_num(0, 0, 0) @ step)
            whole += float(step @ step)
        return along / whole if whole else 1.0
