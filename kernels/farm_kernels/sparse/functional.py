import math

import torch

from farm_kernels.arguments import FLOAT_DTYPES, autocast_dtype, plain_number, require_tensor
from farm_kernels.replaying import apply, replayed
from farm_kernels.sparse import gradients
from farm_kernels.sparse.attending.passes import WIDEST_HEAD, Attention
from farm_kernels.sparse.pattern import Pattern

SDDMM_SCHEDULES = ("rows", "entries", "tiles")
SPMM_SCHEDULES = ("rows", "tiles")


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, pattern: Pattern, scale: float | None = None
) -> torch.Tensor:
    """Softmax attention of q [B, M, K] on k [B, N, K] and v [B, N, V] at the stored positions, as [B, M, V].

    All may have an axis of heads after B. `scale` is 1 / √K by default. An empty row gives zeros.
    """
    return _attention(q, k, v, pattern, plain_number(scale))


def sddmm(a: torch.Tensor, b: torch.Tensor, pattern: Pattern, *, schedule: str | None = None) -> torch.Tensor:
    """The dot product of a row of a [B, M, K] and a row of b [B, N, K] at each stored position, as [B, nnz].

    `schedule` is `rows`, `entries` or `tiles`, for the forward pass. The default picks one.
    """
    return _sddmm(a, b, pattern, schedule)


def masked_matmul(
    a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor | Pattern | None = None, *, schedule: str | None = None
) -> torch.Tensor:
    """a [B, M, K] times b [B, K, N].

    With a boolean mask, [M, N] or [B, M, N], it is −inf where that is false. With a `Pattern` it is the values
    [B, nnz] at the stored positions, and `schedule` is `sddmm`'s.
    """
    return _masked_matmul(a, b, mask, schedule)


def softmax(values: torch.Tensor, pattern: Pattern) -> torch.Tensor:
    """The softmax of values [B, nnz] over each row's stored entries. Under autocast it is fp32, as torch's is."""
    return _softmax(values, pattern)


def spmm(values: torch.Tensor, pattern: Pattern, dense: torch.Tensor, *, schedule: str | None = None) -> torch.Tensor:
    """The sparse matrices with values [B, nnz] times dense [B, N, K], as [B, M, K]. An empty row gives zeros.

    `schedule` is `rows` or `tiles`, for the forward pass. The default picks one.
    """
    return _spmm(values, pattern, dense, schedule)


@replayed
def _attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, pattern: Pattern, scale: float | None
) -> torch.Tensor:
    _require_pattern(pattern)
    require_tensor("q", q)
    q = _operand("q", q, (*(("B", "H") if q.ndim > 3 else ("B",)), pattern.shape[0], "K"), pattern.device)
    k = _operand("k", k, (*q.shape[:-2], pattern.shape[1], q.shape[-1]), q.device, q.dtype)
    v = _operand("v", v, (*k.shape[:-1], "V"), q.device, q.dtype)
    for name, size in (("q", q.shape[-1]), ("v", v.shape[-1])):
        if not 0 < size <= WIDEST_HEAD:
            raise ValueError(f"{name} has heads of size {size}; it must be from 1 to {WIDEST_HEAD}")
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    if not (isinstance(scale, int | float) and -math.inf < scale < math.inf):
        raise ValueError(f"scale is {scale!r}; it must be a finite number or None")
    if scale <= 0:  # the kernels find a row's largest score before they scale it
        q, scale = (-q, -scale) if scale else (q * 0, 1)
    if q.ndim == 4:
        return apply(Attention, q, k, v, pattern, float(scale))
    return apply(Attention, q[:, None], k[:, None], v[:, None], pattern, float(scale))[:, 0]


@replayed
def _sddmm(a: torch.Tensor, b: torch.Tensor, pattern: Pattern, schedule: str | None) -> torch.Tensor:
    _require_pattern(pattern)
    _require_schedule(schedule, SDDMM_SCHEDULES)
    a = _operand("a", a, ("B", pattern.shape[0], "K"), pattern.device)
    b = _operand("b", b, (a.shape[0], pattern.shape[1], a.shape[2]), a.device, a.dtype)
    return apply(gradients.Sddmm, a, b, pattern, schedule)


@replayed
def _masked_matmul(
    a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor | Pattern | None, schedule: str | None
) -> torch.Tensor:
    if isinstance(mask, Pattern):
        a = _operand("a", a, ("B", mask.shape[0], "K"), mask.device)
        b = _operand("b", b, (a.shape[0], a.shape[2], mask.shape[1]), a.device, a.dtype)
        return sddmm(a, b.mT, mask, schedule=schedule)
    if schedule is not None:
        raise ValueError(f"schedule is {schedule!r}; it must be None unless mask is a Pattern")
    a = _operand("a", a, ("B", "M", "K"), None)
    b = _operand("b", b, (a.shape[0], a.shape[2], "N"), a.device, a.dtype)
    if mask is not None:
        require_tensor("mask", mask, dtypes=(torch.bool,), device=a.device)
        shape = (a.shape[0], a.shape[1], b.shape[2])
        require_tensor("mask", mask, dtypes=(torch.bool,), shape=shape if mask.ndim > 2 else shape[1:])
    return apply(gradients.DenseProduct, a, b, mask)


@replayed
def _softmax(values: torch.Tensor, pattern: Pattern) -> torch.Tensor:
    _require_pattern(pattern)
    require_tensor("values", values, shape=("B", pattern.nnz), device=pattern.device)
    return apply(gradients.Softmax, values if autocast_dtype(values) is None else values.float(), pattern)


@replayed
def _spmm(values: torch.Tensor, pattern: Pattern, dense: torch.Tensor, schedule: str | None) -> torch.Tensor:
    _require_pattern(pattern)
    _require_schedule(schedule, SPMM_SCHEDULES)
    values = _operand("values", values, ("B", pattern.nnz), pattern.device)
    dense = _operand("dense", dense, (values.shape[0], pattern.shape[1], "K"), values.device, values.dtype)
    return apply(gradients.Spmm, values, dense, pattern, schedule)


def _operand(
    name: str,
    tensor: torch.Tensor,
    shape: tuple[int | str, ...],
    device: torch.device | None,
    dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """Checked, and in autocast's dtype if that is on."""
    require_tensor(name, tensor, shape=shape, device=device)
    if (cast := autocast_dtype(tensor)) is not None:
        return tensor.to(cast)
    require_tensor(name, tensor, dtypes=FLOAT_DTYPES if dtype is None else (dtype,))
    return tensor


def _require_pattern(pattern: Pattern) -> None:
    if not isinstance(pattern, Pattern):
        raise ValueError(f"pattern must be a Pattern, as from Pattern.from_mask, not {type(pattern).__name__}")


def _require_schedule(schedule: str | None, names: tuple[str, ...]) -> None:
    if schedule is not None and schedule not in names:
        raise ValueError(f"schedule is {schedule!r}; it must be None or one of {', '.join(names)}")
