"""How far an answer is from the truth, and how far it may be."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from farm_workers.measuring.call import Outcome
from farm_workers.measuring.protocol import Failure

FLOORS = {
    torch.float8_e5m2: 0.25,
    torch.float8_e4m3fn: 0.125,
    torch.bfloat16: 1e-2,
    torch.float16: 2e-3,
    torch.float32: 1e-5,
    torch.complex64: 1e-5,
    torch.float64: 1e-12,
    torch.complex128: 1e-12,
}
_EXACT = (torch.bool, torch.int32, torch.int64)  # masks and indices, where near is no better than far
_CAP = 10  # times the floor: a sloppy reference must not let zeros pass
_CHUNK = 2**25  # elements compared at once, which bounds the memory that a check takes


@dataclass(frozen=True)
class _Expected:
    value: torch.Tensor
    dtype: torch.dtype
    device: torch.device
    allowed: float
    reference_error: float
    sizes: dict[int, list[float]]


class Truth:
    def __init__(
        self, own: Outcome, precise: Outcome | None, dtypes: Iterable[torch.dtype], tolerance: float | None
    ) -> None:
        """`own` is the reference in the case's `dtypes`, and `precise` the reference on finer inputs."""
        # An fp8 input is exact in the type that it is multiplied in, so it earns no allowance.
        floor = max((FLOORS.get(dtype, 0.0) for dtype in dtypes if dtype.itemsize > 1), default=0.0)
        finer = precise.parts() if precise else {}
        self._expected: dict[str, _Expected | None] = {}
        for place, part in own.parts().items():
            if not isinstance(part, torch.Tensor):
                self._expected[place] = None
                continue
            value = finer.get(place)
            if not (part.dtype in FLOORS and isinstance(value, torch.Tensor) and value.shape == part.shape):
                value = part
            sizes: dict[int, list[float]] = {}
            allowed, own_error = 0.0 if part.dtype in _EXACT else tolerance or 0.0, 0.0
            if tolerance is None and part.dtype in FLOORS:
                least, own_error = max(floor, FLOORS[part.dtype]), relative_error(part, value, sizes)
                allowed = min(max(2 * own_error, least), _CAP * least)
            self._expected[place] = _Expected(value, part.dtype, part.device, allowed, own_error, sizes)
        filled = [one for one in self._expected.values() if one and one.value.numel()]
        if filled and all(_is_all_nan(one) for one in filled):
            raise Failure("wrong", "it gives nothing but NaN")

    @property
    def output_bytes(self) -> list[int]:
        expected = [one for one in self._expected.values() if one and one.value.layout == torch.strided]
        return [one.value.numel() * one.dtype.itemsize for one in expected]

    def judge(self, outcome: Outcome) -> float:
        """Returns the largest relative error of the outcome's tensors, or raises a `wrong` failure."""
        parts = outcome.parts()
        if outcome.has_output and not any(isinstance(part, torch.Tensor) for part in parts.values()):
            raise Failure("wrong", "it returns no tensor")
        places = [place for place in self._expected if outcome.has_output or not place.startswith("output")]
        if set(parts) != set(places):
            raise Failure("wrong", f"it returns {_listed(parts)}, and the reference {_listed(places)}")
        return max((_judge_part(place, parts[place], self._expected[place]) for place in places), default=0.0)


def relative_error(actual: torch.Tensor, truth: torch.Tensor, sizes: dict[int, list[float]] | None = None) -> float:
    """The larger of the error's norm over the truth's, and the worst element's error over the largest element.

    It is infinite if the two are not finite in the same places and ways. Against all zeros, it is absolute.
    `sizes` keeps the truth's own norms from one call to the next.
    """
    if not truth.numel():
        return 0.0
    sizes = {} if sizes is None else sizes
    chunks = zip(*(_dense(one).detach().reshape(-1).split(_CHUNK) for one in (actual, truth)), strict=True)
    measured = [_measure(got, want.to(got.device), sizes.setdefault(at, [])) for at, (got, want) in enumerate(chunks)]
    errors, worsts, norms, largests = zip(*measured, strict=True)
    if not all(map(math.isfinite, worsts)):
        return math.inf
    return max(math.hypot(*errors) / (math.hypot(*norms) or math.inf), max(worsts) / (max(largests) or 1.0))


def _working_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float32 if dtype in FLOORS and dtype != torch.float64 else torch.float64


def _measure(got: torch.Tensor, want: torch.Tensor, known_size: list[float]) -> list[float]:
    """The norm and the largest element of the error, then of the truth."""
    work = _working_dtype(want.dtype)
    error = want.to(work) - (got if got.dtype in FLOORS and got.itemsize > 1 else got.to(work))
    if got.dtype not in FLOORS:  # a double cannot tell large integers apart
        error = torch.where((got != want) & (error == 0), 1.0, error)
    measures = _norms(error) + known_size if known_size else _norms(error, want.to(work))
    known_size[:] = measures[2:]
    if all(map(math.isfinite, measures)):
        return measures
    rounded, got = want.to(got.dtype).to(work), got.to(work)  # a truth that overflows the dtype is infinite there
    agrees = ~rounded.isfinite() & ((got == rounded) | (got.isnan() & rounded.isnan()))
    wide = torch.promote_types(work, torch.float64)  # squares of large values overflow too
    error, want = error.masked_fill(agrees, 0).to(wide), want.to(wide).masked_fill(agrees, 0)
    size = max(want.abs().max().item(), 1.0)
    return [size * measure for measure in _norms(error / size, want / size)]


def _norms(*tensors: torch.Tensor) -> list[float]:
    return torch.stack([torch.linalg.vector_norm(one, order) for one in tensors for order in (2, math.inf)]).tolist()


def _judge_part(place: str, part: Any, expected: _Expected | None) -> float:
    if part is not None and not isinstance(part, torch.Tensor):
        raise Failure("wrong", f"{place} is of type {type(part).__name__}; return tensors and None")
    if part is None or expected is None:
        if part is not expected:
            mine, theirs = ("None", "a tensor") if part is None else ("a tensor", "None")
            raise Failure("wrong", f"{place} is {mine}, and the reference's is {theirs}")
        return 0.0
    properties = (
        ("shape", list(part.shape), list(expected.value.shape)),
        ("dtype", part.dtype, expected.dtype),
        ("device", part.device, expected.device),
    )
    for name, got, wanted in properties:
        if got != wanted:
            raise Failure("wrong", f"{place} has {name} {got}, and the reference's has {wanted}")
    error = relative_error(part, expected.value, expected.sizes)
    if not math.isfinite(error):
        hint = "elements that were never written look like this"
        raise Failure("wrong", f"{place} differs from the reference in where it is NaN or infinite ({hint})")
    if error > expected.allowed:
        detail = f"{place} has a relative error of {error:.3g}, and {expected.allowed:.3g} is allowed"
        if expected.reference_error > expected.allowed:
            detail += (
                f". The reference is off by {expected.reference_error:.3g} from itself on finer inputs, "
                "as at a kink or where the true value is 0; change the inputs, or set tolerance="
            )
        elif part.dtype == torch.float32 and 1e-4 < error < 3e-3:
            detail += " (TF32, the default of tl.dot, gives errors of this size)"
        raise Failure("wrong", detail, rel_error=error)
    return error


def _is_all_nan(expected: _Expected) -> bool:
    is_finite = any(math.isfinite(norm) for norm, _ in expected.sizes.values())  # known already, as a rule
    return not is_finite and expected.value.dtype in FLOORS and bool(_dense(expected.value).isnan().all())


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _listed(places: Iterable[str]) -> str:
    return ", ".join(place for place in places if place.startswith("output")) or "nothing"
