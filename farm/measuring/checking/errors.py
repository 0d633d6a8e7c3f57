"""How far a tensor is from the truth: as a whole, and in each row and column."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from farm.measuring.checking import fused

_GPU_CHUNK, _CPU_CHUNK = 2**22, 2**18  # elements compared at once, which bounds the memory that a check takes
_SMALL, _SHORTEST_SIDE, _SEGMENT = 2**16, 16, 1024
_SAFE_TO_SQUARE = 1e-12, 1e12  # in fp32


@dataclass(frozen=True)
class Errors:
    """Elements of the truth that are not finite, or reach the limit, count only in `beyond_limit`."""

    rows: int
    squares: torch.Tensor  # of the error, then of the truth; the sum for each row, then for each column
    unit: float  # in which `squares` are taken
    peaks: torch.Tensor  # the largest element of each, laid out as `squares`
    norm_ratio: float
    worst: float
    largest: float  # of the truth
    worst_line: float  # the largest error of a row or column, relative to that line alone, by norm or by peak
    beyond_limit: float = 0.0  # the largest relative error of such an element

    @property
    def relative(self) -> float:
        """The larger of the error's norm over the truth's, and the worst error over the largest element.

        It is infinite if the two are not finite in the same places and ways. Against all zeros, it is absolute.
        """
        found = self.norm_ratio, self.worst / (self.largest or 1.0)
        return max(found) if all(map(math.isfinite, (*found, self.beyond_limit))) else math.inf


def worse_of(one: Errors, other: Errors) -> Errors:
    """In each line, and as a whole. Both are against one truth, and in one unit."""
    lines = {name: torch.maximum(getattr(one, name), getattr(other, name)) for name in ("squares", "peaks")}
    whole = {name: max(getattr(one, name), getattr(other, name)) for name in ("norm_ratio", "worst", "worst_line")}
    return replace(one, **lines, **whole)  # type: ignore[arg-type]


def columns_of(shape: torch.Size) -> int:
    """A row is the last axis. A large tensor with a short side is cut otherwise, so that its sums stay small."""
    columns, count = 1, shape.numel()
    for size in reversed(shape):
        columns *= size
        if columns > (1 if count <= _SMALL else _SHORTEST_SIDE - 1):
            break
    return max(columns, 1) if count <= _SMALL or count // columns >= _SHORTEST_SIDE else _SEGMENT


def slack_of(dtype: torch.dtype) -> float:
    """An error up to the dtype's smallest step is none."""
    return torch.finfo(dtype).tiny * torch.finfo(dtype).eps if dtype.is_floating_point else 0.0


def measure(actual: torch.Tensor, truth: torch.Tensor, limit: float = math.inf) -> Errors:
    columns, slack = columns_of(truth.shape), slack_of(actual.dtype)
    rows = -(-truth.numel() // columns)
    actual, truth = actual.detach().reshape(-1), truth.reshape(-1)
    if actual.dtype.is_floating_point:  # a truth that overflows the dtype is infinite there
        limit = min(limit, torch.finfo(actual.dtype).max)
    if fused.suits(actual, truth):
        found = fused.line_statistics(actual.contiguous(), truth.contiguous(), columns, slack)
        errors = found and _errors(*found, rows)
        least, most = _SAFE_TO_SQUARE
        if errors and math.isfinite(errors.relative) and least < errors.largest < min(most, limit):
            return errors
    return _in_chunks(actual, truth, rows, columns, limit)


def reaches(truth: torch.Tensor, least: float, limit: float) -> bool:
    """Whether some element's size lies between the two. It may say no in error, where it has no quick way to tell."""
    flat = truth.view(-1)
    found = fused.suits(flat, flat) and fused.line_statistics(flat, flat, _SEGMENT, 0.0, limit)
    return bool(found and found[1][3] > least)


def differences(
    actual: torch.Tensor, truth: torch.Tensor, limit: float = math.inf, chunk: int | None = None
) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]]:
    """The sizes of the errors and of the truth's elements in flat chunks, and the relative errors beyond the limit."""
    work, chunk = torch.complex128 if truth.is_complex() else torch.float64, chunk or _chunk_for(truth)
    for part, true_part in zip(actual.reshape(-1).split(chunk), truth.reshape(-1).split(chunk), strict=True):
        got, want = part.to(work), true_part.to(work)
        error, size = torch.threshold((got - want).abs(), slack_of(actual.dtype), 0), want.abs()
        if size.max().item() < limit:
            yield error, size, None
            continue
        rounded, is_beyond = want.to(actual.dtype).to(work), ~(size < limit)
        agrees = ~is_beyond | (got == rounded) | (got.isnan() & rounded.isnan())
        beyond = (error / size).nan_to_num(math.inf, math.inf).masked_fill(agrees, 0)
        yield error.masked_fill(is_beyond, 0), size.masked_fill(is_beyond, 0), beyond


def _chunk_for(tensor: torch.Tensor) -> int:
    return _GPU_CHUNK if tensor.is_cuda else _CPU_CHUNK


def _in_chunks(actual: torch.Tensor, truth: torch.Tensor, rows: int, columns: int, limit: float) -> Errors:
    statistics = torch.zeros(4, rows + columns, dtype=torch.float64, device=actual.device)
    sums, peaks = statistics.split(2)
    unit, beyond_limit, height = 1.0, 0.0, max(1, _chunk_for(truth) // columns)
    if actual.dtype in (torch.float64, torch.complex128):  # nothing wider can hold their squares
        unit = max(size.max().item() for _, size, _ in differences(actual, truth, limit)) or 1.0
    for number, (error, size, beyond) in enumerate(differences(actual, truth, limit, height * columns)):
        both = torch.nn.functional.pad(torch.stack((error, size)), (0, -len(size) % columns)).view(2, -1, columns)
        these_rows = slice(number * height, number * height + both.shape[1])
        peaks[:, these_rows] = both.amax(2)
        peaks[:, rows:] = torch.maximum(peaks[:, rows:], both.amax(1))
        both = both.div_(unit).square_()
        sums[:, these_rows] = both.sum(2)
        sums[:, rows:] += both.sum(1)
        beyond_limit = beyond_limit if beyond is None else max(beyond_limit, beyond.max().item())
    ratios = torch.cat((sums[0] / sums[1], (peaks[0] / peaks[1]).square_())).nan_to_num_(0.0, math.inf)
    summary = torch.cat((sums[:, rows:].sum(1), peaks.amax(1), ratios.amax(0, keepdim=True)))
    return _errors(statistics, summary.tolist(), rows, unit, beyond_limit)


def _errors(
    statistics: torch.Tensor, summary: list[float], rows: int, unit: float = 1.0, beyond_limit: float = 0.0
) -> Errors:
    error, size, worst, largest, line = summary
    norm_ratio = math.sqrt(error / size) if size else 0.0 * error
    return Errors(rows, statistics[:2], unit, statistics[2:], norm_ratio, worst, largest, math.sqrt(line), beyond_limit)
