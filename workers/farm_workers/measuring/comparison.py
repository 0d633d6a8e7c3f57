"""How far an answer is from the truth, and how far it may be."""

import math
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from farm_workers.measuring import fused_norms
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
_UNWRITTEN = "elements that were never written look like this"
_AS_LARGE_AS_POISON = 1e20


@dataclass(frozen=True)
class _Expected:
    value: torch.Tensor
    dtype: torch.dtype
    device: torch.device
    allowed: float
    reference_error: float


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
            allowed, own_error = 0.0 if part.dtype in _EXACT else tolerance or 0.0, 0.0
            if tolerance is None and part.dtype in FLOORS:
                least, own_error = max(floor, FLOORS[part.dtype]), relative_error(part, value)
                allowed = min(max(2 * own_error, least), _CAP * least)
            self._expected[place] = _Expected(value, part.dtype, part.device, allowed, own_error)
        values = [_dense(one.value) for one in self._expected.values() if one and one.value.numel()]
        if values and all(value.dtype in FLOORS and _is_all_nan(value) for value in values):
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


def relative_error(actual: torch.Tensor, truth: torch.Tensor) -> float:
    """The larger of the error's norm over the truth's, and the worst element's error over the largest element.

    It is infinite if the two are not finite in the same places and ways. Against all zeros, it is absolute.
    """
    if not truth.numel():
        return 0.0
    errors, worsts, sizes, largests = zip(*(_in_one_pass(actual, truth) or _in_chunks(actual, truth)), strict=True)
    if not all(map(math.isfinite, worsts)):
        return math.inf
    return max(math.hypot(*errors) / (math.hypot(*sizes) or math.inf), max(worsts) / (max(largests) or 1.0))


def _in_one_pass(actual: torch.Tensor, truth: torch.Tensor) -> list[list[float]]:
    """Nothing, if the tensors do not suit it or hold values that need more care."""
    if fused_norms.suits(actual, truth):
        with suppress(RuntimeError, subprocess.SubprocessError):  # Triton cannot build here, as without a C compiler
            measures = fused_norms.norms(actual, truth)
            return [measures] if all(map(math.isfinite, measures)) else []
    return []


def _in_chunks(actual: torch.Tensor, truth: torch.Tensor) -> list[list[float]]:
    if truth.is_complex():
        work = torch.complex128
    else:
        work = torch.float32 if truth.dtype in FLOORS and truth.dtype != torch.float64 else torch.float64
    chunks = zip(*(_dense(one).detach().reshape(-1).split(_CHUNK) for one in (actual, truth)), strict=True)
    return [_measure(got, want.to(got.device), work) for got, want in chunks]


def _measure(got: torch.Tensor, want: torch.Tensor, work: torch.dtype) -> list[float]:
    """The norm and the largest element of the error, then of the truth."""
    error = got.to(work) - want.to(work)
    if got.dtype not in FLOORS:  # a double cannot tell large integers apart
        error = torch.where((got != want) & (error == 0), 1.0, error)
    measures = _norms(error, want.to(work))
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
    if part.dtype == torch.bool and (_dense(part).view(torch.uint8) > 1).any():  # poison would pass for True
        raise Failure("wrong", f"{place} holds bytes that are neither True nor False ({_UNWRITTEN})")
    error = relative_error(part, expected.value)
    if not math.isfinite(error):
        raise Failure("wrong", f"{place} differs from the reference in where it is NaN or infinite ({_UNWRITTEN})")
    if error > expected.allowed:
        detail = f"{place} has a relative error of {error:.3g}, and {expected.allowed:.3g} is allowed"
        if expected.reference_error > expected.allowed:
            detail += (
                f". The reference is off by {expected.reference_error:.3g} from itself on finer inputs, "
                "as at a kink or where the true value is 0; change the inputs, or set tolerance="
            )
        elif error > _AS_LARGE_AS_POISON:
            detail += f" ({_UNWRITTEN})"
        elif part.dtype == torch.float32 and 1e-4 < error < 3e-3:
            detail += " (TF32, the default of tl.dot, gives errors of this size)"
        raise Failure("wrong", detail, rel_error=error)
    return error


def _is_all_nan(tensor: torch.Tensor) -> bool:
    return bool(tensor[(0,) * tensor.dim()].isnan() and tensor.isnan().all())  # the first element usually settles it


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _listed(places: Iterable[str]) -> str:
    return ", ".join(place for place in places if place.startswith("output")) or "nothing"
