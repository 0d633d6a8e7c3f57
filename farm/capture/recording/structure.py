"""Reads the structure of indices, offsets and masks from their values, and keeps none of those.

A bound is either the size of another argument, or rounded down to a power of two. So it names no token, and what lies
below it was in range for the program too.
"""

import math
from collections.abc import Collection

import torch

from farm.capture.notation import Values
from farm.capture.recording.layouts import CannotReplay

_MOST_SORTED = 2**22
_MASKED = -1e4  # a bias at or under this leaves nothing after a softmax
_ADDRESSES = (2**40, 2**48)
_ALIGNMENT = 128


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    """Without the repeats of `expand`."""
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise CannotReplay("its indices or masks cannot be read while a CUDA graph is being captured")
    return tensor.detach()[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def total(tensor: torch.Tensor) -> int:
    values = _readable(tensor)
    return int(values.sum()) * (tensor.numel() // values.numel())


def is_distinct(tensor: torch.Tensor) -> bool:
    if tensor.numel() > _MOST_SORTED:
        return False
    return len(_readable(tensor).to("cpu", torch.int64).unique()) == tensor.numel()


def of_integers(tensor: torch.Tensor, sizes: Collection[int]) -> Values:
    """`sizes` are the dimensions of the call's other tensors."""
    values = _readable(tensor)
    values = values if values.dtype.is_signed or values.dtype == torch.uint8 else values.to(torch.int64)
    least, most = (int(one) for one in values.aminmax())
    if _ADDRESSES[0] < least <= most < _ADDRESSES[1]:
        raise CannotReplay("one of its tensors holds addresses")
    if least == most and (most in sizes or abs(most) <= 1):
        return Values("integers", (most, most + 1))
    low = 1 if least > 0 else 0 if least >= -100 and most >= 0 else -_power_below(-least)  # -1 and -100 mean none
    high = max(_power_below(most + 1), low + 1)
    if values.numel() == 1 or values.numel() > _MOST_SORTED or values.itemsize == 1 or least < 0:
        return Values("integers", (low, high))
    values = values.to("cpu", torch.int64)
    is_ascending = values.dim() == 1 and bool((values[1:] >= values[:-1]).all())
    if is_ascending and most in sizes:
        return of_group_ends(values)
    if values.dim() == 1 and most + 1 != len(values) and total(tensor) in sizes:
        return Values("counts", (total(tensor),))
    if not is_distinct(values):
        return Values("ascending" if is_ascending else "integers", (low, high))
    high = max(high, low + values.numel())
    return Values("offsets", (low, high - 1)) if is_ascending else Values("distinct", (high,))


def of_group_ends(tensor: torch.Tensor) -> Values:
    """As `cu_seqlens`, or a grouped product's `offs`. Groups of equal length are no longer than the longest was."""
    ends = _readable(tensor).flatten().tolist()
    multiple, last = math.gcd(_ALIGNMENT, *ends), ends[-1]
    starts_at_zero = ends[0] == 0 and len(ends) > 1
    first = 0 if starts_at_zero else last // len(ends) // multiple * multiple
    return Values("offsets", (first, last), (("multiple", multiple),) if multiple > 1 else ())


def _power_below(number: int) -> int:
    return 1 << (number.bit_length() - 1) if number > 0 else 0


def of_floats(tensor: torch.Tensor) -> Values | None:
    """Only their sign, and whether they may be probabilities."""
    if tensor.itemsize == 1 or tensor.is_complex():
        return None
    least, most = (float(one) for one in _readable(tensor).aminmax())
    if least >= 0 and most > 0:
        return Values("uniform", (0.05, 0.95) if most <= 1 else (0.5, 1.5))
    return Values("uniform", (-1, 0)) if most <= 0 and least < 0 else None


def of_additive_mask(tensor: torch.Tensor) -> Values | None:
    if tensor.itemsize == 1 or tensor.is_complex():
        return None
    values = _readable(tensor)
    least, most = (float(one) for one in values.aminmax())
    if not (least <= _MASKED and most == 0 and bool(((values == 0) | (values <= _MASKED)).all())):
        return None
    mask = of_mask(values == 0)
    return mask._replace(options=(*mask.options, ("fill", "-inf" if least == -math.inf else "min")))


def of_mask(tensor: torch.Tensor, is_count_exact: bool = False) -> Values:
    """Causal masks and sliding windows are bands of diagonals, and padding takes the end or the start of each row."""
    mask = _readable(tensor).bool()
    count = int(mask.count_nonzero())
    if is_count_exact:
        return Values("mask", options=(("count", count),))
    if count in (0, mask.numel()) or not mask.dim():
        return Values("mask", options=(("share", min(count, 1)),))
    options, inverse = _pattern(mask), _pattern(~mask)
    if _looseness(inverse) < _looseness(options):
        options = inverse | {"inverted": True}
    return Values("mask", options=tuple(options.items()))


def _looseness(options: dict[str, object]) -> tuple[bool, bool, int]:
    is_band = "lower" in options or "upper" in options
    return "share" in options and "padded" not in options, not is_band, len(options) + ("lower" in options)


def _pattern(mask: torch.Tensor) -> dict[str, object]:
    planes = mask.reshape(-1, *mask.shape[-2:]) if mask.dim() > 1 else mask.reshape(1, 1, -1)
    rows, columns = planes.shape[1:]
    band, options = torch.ones_like(planes[0]), dict[str, object]()
    if rows > 1 and columns > 1:
        anywhere = planes.any(0).to(torch.uint8)
        used, row = anywhere.any(1).bool(), torch.arange(rows, device=mask.device)
        lower = int((anywhere.argmax(1) - row)[used].min())
        upper = int((columns - 1 - anywhere.flip(1).argmax(1) - row)[used].max())
        # A mask that is merely sparse misses the corners too, so an edge counts only if it is set throughout.
        for name, edge, corner in (("lower", lower, 1 - rows), ("upper", upper, columns - 1)):
            diagonal = anywhere.diagonal(edge)
            if edge != corner and len(diagonal) > 1 and 2 * int(diagonal.sum()) > len(diagonal):
                options[name], band = edge, band.triu(edge) if name == "lower" else band.tril(edge)
    share = int(planes.count_nonzero()) / (len(planes) * int(band.count_nonzero()))
    if share == 1:
        return options
    options["share"] = min(float(f"{share:.2g}"), 0.99)
    kept = planes.any(1)
    if torch.equal(planes, band & kept[:, None]):
        for side, is_run in (("right", kept[:, 1:] <= kept[:, :-1]), ("left", kept[:, 1:] >= kept[:, :-1])):
            if is_run.all():
                return options | {"padded": side}
    return options
