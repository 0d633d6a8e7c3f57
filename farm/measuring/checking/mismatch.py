"""Says where a tensor is wrong: its worst element, and the pattern of the bad ones."""

import math
from dataclasses import dataclass

import torch

UNWRITTEN = "elements that were never written look like this"

_SINGULAR = {"elements": "element", "columns": "column", "rows": "row", "indices": "index"}
_MOST_LISTED = 4
_MOST_SAMPLED = 2**16


@dataclass
class Mismatch(Exception):
    reason: str  # follows the tensor's place
    rel_error: float | None = None
    bad: torch.Tensor | None = None  # a mask in the tensor's shape
    worst: int = 0  # in the flat tensor
    got: complex = 0
    expected: complex = 0
    remark: str = ""

    def describe(self, place: str) -> str:
        if self.bad is None:
            return f"{place} {self.reason}"
        index = [self.worst // math.prod(self.bad.shape[axis + 1 :]) % size for axis, size in enumerate(self.bad.shape)]
        worst = f"The worst element, at {index}, is {_number(self.got)}, expected {_number(self.expected)}"
        return ". ".join(filter(None, (f"{place} {self.reason}", worst, _pattern(self.bad), self.remark)))


def located(
    reason: str, rel_error: float | None, bad: torch.Tensor, worst: int, actual: torch.Tensor, truth: torch.Tensor
) -> Mismatch:
    """`bad` is flat."""
    got, expected = (one.detach().reshape(-1) for one in (actual, truth))
    bad[worst] = True
    start = max(0, worst - _MOST_SAMPLED // 2)
    near = slice(start, start + _MOST_SAMPLED)
    remark = "" if got.is_complex() else _relation(got[near].double()[bad[near]], expected[near].double()[bad[near]])
    return Mismatch(reason, rel_error, bad.view(truth.shape), worst, got[worst].item(), expected[worst].item(), remark)


def _number(value: complex) -> str:
    return str(value) if isinstance(value, int) else f"{value:.7g}"


def _pattern(bad: torch.Tensor) -> str:
    count = sum(int(part.count_nonzero()) for part in bad.reshape(-1).split(2**24))
    if count == 1:
        return "No other element is far off" if bad.numel() > 1 else ""
    found = []
    for axis, size in enumerate(bad.shape):
        others = tuple(other for other in range(bad.dim()) if other != axis)
        indices = (bad.any(others) if others else bad).nonzero()[:, 0]
        name = "elements" if bad.dim() == 1 else {1: "columns", 2: "rows"}.get(bad.dim() - axis, "indices")
        if len(indices) < size and (span := _span(indices, size, count)):
            name = _SINGULAR[name] if len(indices) == 1 else name
            found.append(f"{name} {span}" + (f" of axis {axis}" if bad.dim() > 2 else ""))
    share = f"{count:,} of {bad.numel():,} elements are far off"
    return f"{share}, all in {' and in '.join(found)}" if found else share


def _span(indices: torch.Tensor, size: int, count: int) -> str:
    """Nothing, if scattered errors could have fallen so by chance."""
    first, last = int(indices[0]), int(indices[-1])
    steps = indices.diff()
    if len(indices) > 2 and (step := int(steps[0])) > 1 and bool((steps == step).all()):
        return f"{first} to {last}, in steps of {step}"
    is_marked = first == 0 or last == size - 1 or last - first < 0.8 * size
    if (
        first < last
        and is_marked
        and ((last - first + 1) / size) ** count < 1e-3
        and 2 * len(indices) > last - first + 1
    ):
        return f"{first} to {last}" + (f" (the last {size - first})" if last == size - 1 else "")
    if len(indices) <= _MOST_LISTED:
        return ", ".join(map(str, indices.tolist()))
    return f"{first} to {last}" if 2 * (last - first) < size else ""


def _relation(got: torch.Tensor, expected: torch.Tensor) -> str:
    if len(got) < _MOST_LISTED:
        return ""
    if not got.any():
        return "They are zero"
    factor = float(got @ expected / (expected @ expected))
    is_scaled = (got - factor * expected).norm() < 0.3 * (got - expected).norm()
    return f"They are about {factor:.6g} times what is expected" if is_scaled else ""
