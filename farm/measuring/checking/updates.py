"""The rules for a small change to an input, such as an optimizer's step, which could be left out within tolerance."""

import torch

from farm.measuring.checking import errors, mismatch, storages

_SMALL = 20  # times the allowed error
_FEWEST_CHANGED = 32
_FEWEST_STEPS = 2  # of the dtype
_LEEWAY = 0.3
_CHUNK = 2**22


def is_update_of(before: torch.Tensor, after: torch.Tensor) -> bool:
    is_real = storages.is_plain(after) and not after.is_complex()
    return is_real and (before.shape, before.dtype) == (after.shape, after.dtype)


def require_rows_changed(actual: torch.Tensor, before: torch.Tensor, truth: torch.Tensor) -> None:
    """No row, however faint, may stay as it was if the reference moves most of it by more than rounding."""
    if actual.dim() < 2 or (length := actual.shape[-1]) < _FEWEST_CHANGED:
        return
    limits, height = torch.finfo(actual.dtype), max(1, _CHUNK // length)
    chunks = (one.reshape(-1, length).split(height) for one in (actual, before, truth))
    skipped = []
    for got, old, new in zip(*chunks, strict=True):
        if (is_skipped := (got == old).all(1)).any():
            is_moved = (new - old).abs() > _FEWEST_STEPS * limits.eps * old.abs() + limits.tiny
            is_skipped &= 2 * is_moved.sum(1) > length
        skipped.append(is_skipped)
    if (rows := torch.cat(skipped)).any():
        bad = rows.repeat_interleave(length)
        worst = int(bad.view(torch.uint8).argmax())
        raise mismatch.located("keeps its old values in some rows", None, bad, worst, actual, truth)


class Update:
    """A provider must move the elements about as far as the reference does, in the same direction."""

    def __init__(self, before: torch.Tensor, own: torch.Tensor, truth: torch.Tensor) -> None:
        self._before, self._truth = before, truth
        # Rounding to nearest makes the whole rounded step, and rounding at random makes the exact one.
        shares = [self._share(own), self._share(truth), 1.0]
        self._least, self._most = min(shares) - _LEEWAY * abs(min(shares)), max(shares) * (1 + _LEEWAY)

    @classmethod
    def if_small(cls, before: torch.Tensor, own: torch.Tensor, truth: torch.Tensor, allowed: float) -> "Update | None":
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
