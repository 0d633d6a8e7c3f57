"""What one part of an answer must be, by the rule that suits its type."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from farm.measuring.checking import codes, errors, mismatch, storages
from farm.measuring.checking.codes import QUANTISED, Codes
from farm.measuring.checking.floats import FLOORS, Floats
from farm.measuring.checking.mismatch import UNWRITTEN, Mismatch
from farm.measuring.checking.updates import Update, is_update_of

_EXACT = (torch.bool, torch.int32, torch.int64)  # masks and indices, where near is no better than far


@dataclass(frozen=True)
class Precision:
    floor: float  # of the coarsest arithmetic that the inputs allow
    before_quantising: float = 0.0  # the same for what is rounded to codes; 0 if there are no floats, and so no ties
    strictest: float = math.inf  # of the benchmark's tolerances


@dataclass(frozen=True)
class ChangedRows:
    """An input of which the reference changes little, such as a cache, is kept as those rows alone."""

    rows: torch.Tensor  # a mask over all axes but the last
    values: torch.Tensor
    before: torch.Tensor


class Expected:
    def __init__(self, own: Any, finer: Any, precision: Precision, before: torch.Tensor | None = None) -> None:
        self._changed = own if isinstance(own, ChangedRows) else None
        self._precision, self._own = precision, None if self._changed or isinstance(own, torch.Tensor) else own
        self.rule: Floats | Codes | _Exact | None = None
        if isinstance(own, ChangedRows):
            before = take_rows(own.before, own.rows)
            own, finer = own.values, finer.values if isinstance(finer, ChangedRows) else None
        elif isinstance(own, float):
            own, finer = (_as_tensor(one) for one in (own, finer))
        if isinstance(own, torch.Tensor):
            like = self._changed.before if self._changed else own
            self.shape, self.dtype, self.device = like.shape, own.dtype, own.device
            self.rule = _rule_for(_dense(own), _dense(finer) if isinstance(finer, torch.Tensor) else None, precision)
        if before is not None and isinstance(self.rule, Floats) and is_update_of(before, own):
            self.rule.before = before
            self.rule.update = Update.if_small(before, own, self.rule.truth, self.rule.allowed)

    def judge(self, actual: Any, tolerance: float | None, rescaled: torch.Tensor | None = None) -> float:
        """Returns the relative error, or raises a mismatch."""
        if isinstance(self._own, float) and isinstance(actual, float):
            actual = _as_tensor(actual)
        if self.rule is None or not isinstance(actual, torch.Tensor):
            if self.rule or isinstance(actual, torch.Tensor) or not _is_equal(actual, self._own):
                expected = "a tensor" if self.rule and self._own is None else _named(self._own)
                raise Mismatch(f"is {_named(actual)}, and the reference's is {expected}")
            return 0.0
        for name in ("shape", "dtype", "device"):
            if (got := getattr(actual, name)) != (wanted := getattr(self, name)):
                got, wanted = (list(one) if name == "shape" else one for one in (got, wanted))
                raise Mismatch(f"has {name} {got}, and the reference's has {wanted}")
        if self._changed:
            return self._judge_rows(actual, self._changed, tolerance)
        if isinstance(self.rule, Codes):
            return self.rule.judge(actual, tolerance, rescaled)
        return self.rule.judge(_dense(actual), tolerance)

    def admits(self, other: "Expected", tolerance: float | None) -> bool:
        """Whether the other's truth would pass for this one's."""
        if self.rule is None or other.rule is None:
            return self.rule is other.rule and _is_equal(self._own, other._own)
        ours, theirs = self.rule.truth, other.rule.truth
        if (self.shape, self.dtype, ours.shape) != (other.shape, other.dtype, theirs.shape):
            return False
        if self._changed and other._changed and not torch.equal(self._changed.rows, other._changed.rows):
            return False
        if isinstance(self.rule, Floats) and isinstance(other.rule, Floats):
            if self.rule.is_noise:
                return True
            gap, pairs = self.rule.widest_gap(tolerance), zip(self.rule.sample, other.rule.sample, strict=True)
            if any(gap < abs(one - another) < math.inf for one, another in pairs):  # it spares a pass
                return False
            return self.rule.passes(theirs.to(self.dtype), tolerance)
        try:
            self.rule.judge(theirs, tolerance)
        except Mismatch:
            return False
        return True

    def _judge_rows(self, actual: torch.Tensor, changed: ChangedRows, tolerance: float | None) -> float:
        assert self.rule
        error = _among_rows(changed.rows, self.rule, actual, tolerance)
        others = changed_rows(actual, changed.before) & ~changed.rows
        if others.any():
            untouched = _rule_for(take_rows(changed.before, others), None, self._precision)
            try:
                _among_rows(others, untouched, actual, tolerance)
            except Mismatch as found:
                raise replace(found, reason="is changed where the reference leaves it alone") from None
        return error


class _Exact:
    def __init__(self, own: torch.Tensor, finer: torch.Tensor | None = None) -> None:
        is_other = (
            finer is not None and finer.dtype == own.dtype and not torch.equal(storages.bits(finer), storages.bits(own))
        )
        self.truth, self._finer = own, finer if is_other else None

    def judge(self, actual: torch.Tensor, tolerance: float | None) -> float:
        if not actual.numel() or torch.equal(storages.bits(actual), storages.bits(self.truth)):
            return 0.0
        bad = storages.bits(actual) != storages.bits(self.truth)
        if self._finer is not None:  # an argmax may pick another element there
            bad &= storages.bits(actual) != storages.bits(self._finer)
        if not bad.any():
            return 0.0
        truth, bad = self.truth, bad.reshape(-1)
        if actual.dtype == torch.float4_e2m1fn_x2:  # torch cannot convert it
            actual, truth = storages.bits(actual), storages.bits(truth)
        error = errors.measure(actual, truth).relative
        if tolerance and actual.dtype not in _EXACT and error <= tolerance:
            return error
        reason = (
            "differs from the reference, and must be exact (if several answers are right, a benchmark needs compare=)"
        )
        if actual.dtype == torch.bool and (storages.bits(actual) > 1).any():  # poison would pass for True
            reason = f"holds bytes that are neither True nor False ({UNWRITTEN})"
        raise mismatch.located(reason, error, bad, int(bad.view(torch.uint8).argmax()), actual, truth)


def changed_rows(after: torch.Tensor, before: torch.Tensor) -> torch.Tensor:
    changed = storages.bits(after) != storages.bits(before)
    return changed.any(-1) if changed.dim() > 1 else changed


def take_rows(tensor: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return storages.bits(tensor)[rows].view(tensor.dtype)


def judge_bias(scales: Expected, actual: torch.Tensor) -> None:
    """A quantiser's scales may be rounded, but 127 for 128 is within what rounding to bf16 is allowed."""
    if not (isinstance(rule := scales.rule, Floats) and rule.truth.shape == actual.shape):
        return
    got, want = actual.detach().double().flatten(), rule.truth.double().flatten()
    ratios = (got / want)[want.abs() > torch.finfo(actual.dtype).tiny].nan_to_num(1, 1, 1)
    if len(ratios) and abs(bias := ratios.mean().item() - 1) > rule.allowed * (0.3 + len(ratios) ** -0.5):
        reason = f"is {abs(bias):.2%} too {'high' if bias > 0 else 'low'} on average, which rounding does not explain"
        raise mismatch.located(reason, abs(bias), got != want, int((got - want).abs().argmax()), actual, rule.truth)


def rescaled_blocks(values: Expected, scales: Expected, actual_scales: Any) -> torch.Tensor | None:
    """Which blocks of `values` got another quantised scale, if `scales` holds one for each."""
    if not (isinstance(values.rule, Codes) and isinstance(scales.rule, Codes)):
        return None
    count, is_whole = scales.shape.numel(), scales.rule.truth.shape == scales.shape
    if not (is_whole and 2 * count <= values.shape.numel() and values.shape.numel() % count == 0):
        return None
    is_alike = isinstance(actual_scales, torch.Tensor) and (
        actual_scales.shape,
        actual_scales.dtype,
        actual_scales.device,
    ) == (scales.shape, scales.dtype, scales.device)
    return codes.differing(actual_scales, scales.rule.truth) if is_alike else None


def _rule_for(own: torch.Tensor, finer: torch.Tensor | None, precision: Precision) -> Floats | Codes | _Exact:
    finer = finer if finer is not None and finer.shape == own.shape and finer.device == own.device else None
    if own.numel() and own.dtype in FLOORS:
        finer = finer if finer is not None and finer.dtype in FLOORS else None
        return Floats(own, finer, max(precision.floor, FLOORS[own.dtype]), precision.strictest)
    is_mask = own.dtype in (torch.uint8, torch.int8) and own.numel() and 0 <= own.min() <= own.max() <= 1
    if own.numel() and own.dtype in QUANTISED and precision.before_quantising and not is_mask:
        return Codes(
            own, finer if finer is not None and finer.dtype == own.dtype else None, precision.before_quantising
        )
    return _Exact(own, finer)


def _among_rows(
    rows: torch.Tensor, rule: Floats | Codes | _Exact, actual: torch.Tensor, tolerance: float | None
) -> float:
    try:
        return rule.judge(take_rows(actual, rows), tolerance)
    except Mismatch as found:
        assert found.bad is not None
        bad, length = (
            torch.zeros_like(actual, dtype=torch.bool, memory_format=torch.contiguous_format),
            actual.numel() // rows.numel(),
        )
        bad[rows] = found.bad
        worst = int(rows.flatten().nonzero()[found.worst // length]) * length + found.worst % length
        raise replace(found, bad=bad, worst=worst) from None


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    if tensor.is_nested:
        return torch.cat([one.flatten() for one in tensor.unbind()])
    return tensor.resolve_conj().resolve_neg() if tensor.layout == torch.strided else tensor.to_dense()


def _as_tensor(number: Any) -> torch.Tensor | None:
    return torch.tensor(number, dtype=torch.float64, device="cpu") if isinstance(number, float) else None


def _is_equal(one: Any, other: Any) -> bool:
    """Anything but plain data, such as a stream or a handle, need only be of the same type."""
    if isinstance(other, int | str | bytes | complex | torch.dtype | torch.device | None):
        return isinstance(one, type(other)) and one == other
    if hasattr(other, "__array__") and type(one) is type(other):
        return one.shape == other.shape and bool(((one == other) | ((one != one) & (other != other))).all())
    return type(one) is type(other)


def _named(value: Any) -> str:
    return "a tensor" if isinstance(value, torch.Tensor) else f"{value!r:.100}"
