"""The local rule: which rows or columns have too large an error for their own size."""

import torch

LINE_LEEWAY = 8  # times the whole tensor's allowance: one row of a softmax's gradient in bf16 has reached 5.6
RUN_LEEWAY = 3  # for several long lines together, whose errors average out

_RUN = _NEIGHBOURS = 8
_LONG = 16  # elements
_GROSS = 0.25  # an error that not even a faint line may have
_NEGLIGIBLE = 1e-4  # of the median line: such a line may be zero in exact arithmetic, and hold noise
_MOST_SORTED = 2**16


def bad_lines(error: torch.Tensor, size: torch.Tensor, own: torch.Tensor, allowed: float, length: int) -> torch.Tensor:
    """Takes the norms, for each line, of the error, the truth and the reference's own error."""
    bad = _too_far(error, size, own, LINE_LEEWAY, allowed, is_long=length >= _LONG, is_short=length < _LONG)
    if length < _LONG or len(size) < 2 * _RUN:
        return bad
    padded = torch.nn.functional.pad(torch.stack((error, size, own)), (0, -len(size) % _RUN))
    run_error, run_size, run_own = torch.linalg.vector_norm(padded.view(3, -1, _RUN), dim=2)
    in_bad_run = _too_far(run_error, run_size, run_own, RUN_LEEWAY, allowed, is_long=False).repeat_interleave(_RUN)
    return bad | (in_bad_run[: len(size)] & (error > allowed * size))


def lines_with_bad_elements(
    error: torch.Tensor, size: torch.Tensor, own: torch.Tensor, allowed: float, length: int
) -> torch.Tensor:
    """Takes each line's largest elements in place of its norms, in which a few bad elements of a long line vanish."""
    if length < _LONG:
        return torch.zeros_like(error, dtype=torch.bool)
    return _too_far(error, size, own, LINE_LEEWAY, allowed, is_long=True)


def _too_far(
    error: torch.Tensor,
    size: torch.Tensor,
    own: torch.Tensor,
    leeway: float,
    allowed: float,
    is_long: bool,
    is_short: bool = False,
) -> torch.Tensor:
    """A line may be small because its terms cancel, so its neighbours' size or the median's counts, if larger."""
    bad = torch.zeros_like(error, dtype=torch.bool)
    if not len(sizes := _thinned(size[size > 0])):
        return bad
    ordered = sizes.sort().values
    median = ordered[len(sizes) // 2]
    is_suspect = (error > leeway * torch.maximum(allowed * size, 2 * own)) & (size > _NEGLIGIBLE * median)
    suspects = _thinned(is_suspect.nonzero()[:, 0])
    window = suspects[:, None] + torch.arange(-_NEIGHBOURS, _NEIGHBOURS + 1, device=size.device)
    around = size[window.clamp(0, len(size) - 1)].sort(1).values
    scale = torch.maximum(around[:, 3 * _NEIGHBOURS // 2], median)
    if is_short:  # most of a vector may be small by cancelling, as the losses of well-predicted tokens are
        scale = torch.maximum(scale, torch.minimum(around[:, -1], ordered[3 * len(sizes) // 4]))
    limit = leeway * allowed * scale
    if is_long:  # so many long lines in a row are not faint by chance
        limit = torch.minimum(limit, max(_GROSS, leeway * allowed) * around[:, -1])
    bad[suspects] = error[suspects] > limit
    return bad


def _thinned(values: torch.Tensor) -> torch.Tensor:
    return values[:: len(values) // _MOST_SORTED + 1]
