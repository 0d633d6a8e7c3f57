"""The rule for quantised answers: a code may be off by one where a value lies near a tie, but not with a bias."""

import math
from dataclasses import dataclass

import torch

from farm.measuring.checking import errors, mismatch
from farm.measuring.checking.mismatch import UNWRITTEN, Mismatch

_FP4 = torch.float4_e2m1fn_x2
_FP4_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_SIGN_AND_MAGNITUDE = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
QUANTISED = (torch.int8, torch.uint8, torch.float8_e8m0fnu, _FP4, *_SIGN_AND_MAGNITUDE)

_SHARE_PER_FLOOR, _LEAST_SHARE = 15, 0.02  # a value of 30 steps that was rounded to bf16 crosses a tie one time in 12
_BIAS = 0.02  # of a step, on average; truncating has 0.5
_LEAST_GAIN, _GAIN_PER_FLOOR = 2e-3, 0.3  # 128 for 127 has 8e-3
_ROUNDINGS = 1.5  # of the floor: four in bf16, of a value, its weight, their product and the scale
_LONG_ROW, _ROW_SHARE = 32, 0.2  # beyond the usual share: a row's scale may be rounded too
_FEWEST_FLUSHED = 8
_CHUNK = 2**22


@dataclass(frozen=True)
class _Tally:
    codes: int
    differing: int
    far: int
    flushed: int  # small codes that became zero, if no other small code is far off
    bias: float  # the larger of the mean steps up and away from zero
    gain: float  # of int8 codes beyond chance, which shows a wrong scale where most codes are small


class Codes:
    """One tensor of the answer. `own` is the reference's, and `finer` the reference's on finer inputs."""

    def __init__(self, own: torch.Tensor, finer: torch.Tensor | None, floor: float) -> None:
        self.truth, self.dtype, self._floor = own.contiguous(), own.dtype, floor
        self._finer = None if finer is None or torch.equal(_bytes(own), _bytes(finer)) else finer.contiguous()
        self._largest = max(_values(part, own.dtype).nan_to_num(0, 0, 0).abs().max().item() for part in _chunks(own))

    def judge(self, actual: torch.Tensor, tolerance: float | None, rescaled: torch.Tensor | None = None) -> float:
        """`rescaled` marks the blocks whose scale fell on the other side of a tie, so that their codes differ."""
        got, want = _bytes(actual), _bytes(self.truth)
        if torch.equal(got, want):
            return 0.0
        if rescaled is not None:
            got = torch.where(rescaled[:, None], want.view(len(rescaled), -1), got.view(len(rescaled), -1)).view(-1)
        error = max(
            errors.measure(_values(ours, self.dtype), _values(theirs, self.dtype)).relative
            for ours, theirs in zip(got.split(_CHUNK), want.split(_CHUNK), strict=True)
        )
        if tolerance is not None:
            reason = (
                f"has a relative error of {error:.3g}, and {tolerance:.3g} is allowed" if error > tolerance else None
            )
        elif not math.isfinite(error) and (self._finer is None or not torch.equal(got, _bytes(self._finer))):
            reason = f"differs from the reference in where it is NaN or infinite ({UNWRITTEN})"
        else:
            # Two int4 or fp4 codes often share a uint8.
            readings = (self.dtype, _FP4, None) if self.dtype == torch.uint8 else (self.dtype,)
            truths = [want] if self._finer is None else [want, _bytes(self._finer)]
            reasons = [self._objection(got, truth, reading) for reading in readings for truth in truths]
            reason = reasons[0] if all(reasons) else None
        if reason:
            raise self._located(reason, error, got, want)
        return error if math.isfinite(error) else 0.0

    def _objection(self, got: torch.Tensor, want: torch.Tensor, reading: torch.dtype | None) -> str | None:
        found = self._tally(got, want, reading)
        share = max(_SHARE_PER_FLOOR * self._floor, _LEAST_SHARE)
        if found.far:
            return f"is off by more than one code in {found.far:,} places"
        if found.flushed >= _FEWEST_FLUSHED:
            return f"is zero in place of {found.flushed:,} small codes"
        if found.differing > share * found.codes + 3 * math.sqrt(share * found.codes):
            return f"differs in {found.differing / found.codes:.1%} of its codes, and ties explain {share:.0%}"
        if found.bias > _BIAS + 4 * math.sqrt(found.differing) / found.codes:
            return f"is biased by {found.bias:.2g} of a code on average, which rounding does not explain"
        if reading == torch.int8 and found.gain > max(_LEAST_GAIN, _GAIN_PER_FLOOR * self._floor):
            return f"is off by {found.gain:.2%} in its large codes, which rounding does not explain"
        if (length := self.truth.shape[-1] if self.truth.dim() else 1) >= _LONG_ROW and reading == self.dtype:
            rows = max(1, _CHUNK // length)
            most = max(int(part.count_nonzero(1).max()) for part in (got != want).view(-1, length).split(rows))
            if most > (_ROW_SHARE + share) * length + 2 * math.sqrt(length):
                return f"differs in {most / length:.0%} of the codes of one row, which ties do not explain"
        return None

    def _tally(self, got: torch.Tensor, want: torch.Tensor, reading: torch.dtype | None) -> _Tally:
        totals = torch.zeros(10, dtype=torch.int64, device=got.device)
        for ours, theirs in zip(got.split(_CHUNK), want.split(_CHUNK), strict=True):
            expected = _ordinals(theirs, reading)
            steps = _ordinals(ours, reading) - expected
            is_far = is_off = steps.abs() > 1
            is_zeroed = is_off & (steps == -expected)
            if reading in _SIGN_AND_MAGNITUDE:  # near zero, fp8 has steps that are finer than the inputs' rounding
                gaps = (_values(ours, self.dtype) - _values(theirs, self.dtype)).abs()
                is_far = is_off & (gaps > self._floor * self._largest)
            elif reading == torch.int8:  # near the top, int8 has steps as fine as bf16's
                is_far = steps.abs() > 1 + _ROUNDINGS * self._floor * expected.abs()
            steps = steps.clamp(-1, 1)
            weighted = (steps * expected, (steps * expected).int().square(), expected.int().square())
            counted = (
                torch.ones_like(steps),
                steps != 0,
                is_far,
                is_off,
                is_zeroed,
                steps,
                steps * expected.sign(),
                *weighted,
            )
            totals += torch.stack([one.sum() for one in counted])
        codes, differing, far, off, zeroed, up, outwards, along, spread, size = totals.tolist()
        gain = abs(along) / size if abs(along) > 4 * math.sqrt(spread) else 0.0
        return _Tally(codes, differing, far, zeroed if zeroed == off else 0, max(abs(up), abs(outwards)) / codes, gain)

    def _located(self, reason: str, error: float, got: torch.Tensor, want: torch.Tensor) -> Mismatch:
        shown = torch.uint8 if self.dtype == _FP4 else self.dtype
        distances = [
            (_ordinals(ours, shown) - _ordinals(theirs, shown)).abs().clamp(max=255).to(torch.uint8)
            for ours, theirs in zip(got.split(_CHUNK), want.split(_CHUNK), strict=True)
        ]
        distance = torch.cat(distances)
        bad = distance > (1 if distance.max() > 1 else 0)
        actual, truth = (one.view(shown).view(self.truth.shape) for one in (got, want))
        return mismatch.located(reason, error, bad, int(distance.argmax()), actual, truth)


def differing(actual: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    return _bytes(actual) != _bytes(truth)


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().view(torch.uint8).reshape(-1)


def _chunks(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return _bytes(tensor).split(_CHUNK)


def _ordinals(codes: torch.Tensor, reading: torch.dtype | None) -> torch.Tensor:
    """Neighbouring values get neighbouring numbers. With no dtype, each byte is two unsigned halves."""
    if reading == torch.int8:
        return codes.view(torch.int8).short()
    if reading is None or reading == _FP4:
        halves = torch.stack((codes & 15, codes >> 4), 1).view(-1).short()
        return halves if reading is None else torch.where(halves > 7, 8 - halves, halves)
    codes = codes.short()
    return torch.where(codes > 127, 128 - codes, codes) if reading in _SIGN_AND_MAGNITUDE else codes


def _values(codes: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if dtype != _FP4:
        return codes.view(dtype).float()
    ordinals = _ordinals(codes, dtype)
    return torch.tensor(_FP4_VALUES, dtype=torch.float32, device=codes.device)[ordinals.abs().int()] * ordinals.sign()
