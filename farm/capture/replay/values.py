"""The kinds of values that the notation names. Each function gives values for a shape, on the default device."""

import math
from collections.abc import Callable, Sequence

import torch

Shape = Sequence[int]


def integers(shape: Shape, low: int, high: int) -> torch.Tensor:
    return torch.randint(low, high, shape)


def uniform(shape: Shape, low: float, high: float) -> torch.Tensor:
    return torch.empty(shape).uniform_(low, high)


def distinct(shape: Shape, high: int, dim: int | None = None) -> torch.Tensor:
    """Along `dim`, or throughout."""
    count = math.prod(shape) if dim is None else shape[dim]
    if count > high:
        raise ValueError(f"there are no {count} distinct values below {high}")
    chosen = torch.randperm(high)[:count]
    if dim is None:
        return chosen.reshape(shape)
    # Each line is the same choice, shifted. A permutation for each would take memory for `high` values a line.
    shifts = torch.randint(high, (*shape[:dim], *shape[dim:][1:], 1))
    return ((chosen + shifts) % high).movedim(-1, dim)


def ascending(shape: Shape, low: int, high: int) -> torch.Tensor:
    return (uniform(shape, 0, high - low) if low < 0 else integers(shape, 0, high - low)).sort().values + low


def offsets(shape: Shape, first: int, last: int, multiple: int = 1) -> torch.Tensor:
    """Evenly spaced."""
    count = math.prod(shape)
    steps = torch.arange(count - 1, -1, -1) * ((last - first) // multiple) // max(count - 1, 1)
    return (last - steps * multiple).reshape(shape)


def counts(shape: Shape, total: int) -> torch.Tensor:
    return offsets([math.prod(shape) + 1], 0, total).diff().reshape(shape)


def coordinates(shape: Shape, sizes: Shape, axis: int) -> torch.Tensor:
    """One axis of distinct places in a tensor of those sizes. The other axes' tensors name the same places."""
    places = offsets(shape, 0, math.prod(sizes) - 1)
    return places // math.prod(sizes[axis + 1 :]) % sizes[axis]


def mask(
    shape: Shape,
    *,
    lower: int | None = None,
    upper: int | None = None,
    share: float = 1,
    count: int | None = None,
    padded: str | None = None,
    inverted: bool = False,
) -> torch.Tensor:
    """True from the diagonal `lower` to `upper`, in a `share` of those places."""
    band = torch.ones(shape, dtype=torch.bool)
    band = band if lower is None else band.triu(lower)
    band = band if upper is None else band.tril(upper)
    if count is not None:
        band = (torch.randperm(band.numel()) < count).reshape(shape)
    elif padded:
        by_column = band.reshape(-1, shape[-1]).sum(0)
        by_column = by_column.flip(0) if padded == "left" else by_column
        kept = by_column.cumsum(0) - by_column < share * by_column.sum()
        band &= kept.flip(0) if padded == "left" else kept
    elif share < 1:
        band &= torch.rand(shape) < share
    return ~band if inverted else band


KINDS: dict[str, Callable[..., torch.Tensor]] = {
    one.__name__: one for one in (integers, uniform, distinct, ascending, offsets, counts, coordinates, mask)
}
