import math

import torch

from farm_kernels.arguments import FLOAT_DTYPES, autocast_dtype, require_last_axis, require_tensor
from farm_kernels.replaying import apply, is_differentiated, replayed
from farm_kernels.swiglu.passes import SwiGLUFunction, infer


def swiglu(
    x: torch.Tensor,
    w1: torch.Tensor,
    b1: torch.Tensor | None,
    w2: torch.Tensor,
    b2: torch.Tensor | None,
    w3: torch.Tensor,
    b3: torch.Tensor | None,
) -> torch.Tensor:
    """(silu(x W1ᵀ + b1) ⊙ (x W2ᵀ + b2)) W3ᵀ + b3, for x [..., I], w1 and w2 [H, I], and w3 [O, H].

    Any bias may be None. All have x's dtype, except under autocast.
    """
    return _separate(x, w1, b1, w2, b2, w3, b3)


def swiglu_packed(
    x: torch.Tensor, w12: torch.Tensor, b12: torch.Tensor | None, w3: torch.Tensor, b3: torch.Tensor | None
) -> torch.Tensor:
    """`swiglu` with w12 [2, H, I] and b12 [2, H]. The gradient of x is then always a single product."""
    return _packed(x, w12, b12, w3, b3)


@replayed
def _separate(
    x: torch.Tensor,
    w1: torch.Tensor,
    b1: torch.Tensor | None,
    w2: torch.Tensor,
    b2: torch.Tensor | None,
    w3: torch.Tensor,
    b3: torch.Tensor | None,
) -> torch.Tensor:
    require_last_axis("x", x)
    _require_like_x("w1", w1, ("H", x.shape[-1]), x)
    _require_like_x("w2", w2, w1.shape, x)
    for name, bias in (("b1", b1), ("b2", b2)):
        if bias is not None:
            _require_like_x(name, bias, w1.shape[:1], x)
    return _run(x, w1, b1, w2, b2, w3, b3)


@replayed
def _packed(
    x: torch.Tensor, w12: torch.Tensor, b12: torch.Tensor | None, w3: torch.Tensor, b3: torch.Tensor | None
) -> torch.Tensor:
    require_last_axis("x", x)
    _require_like_x("w12", w12, (2, "H", x.shape[-1]), x)
    if b12 is not None:
        _require_like_x("b12", b12, w12.shape[:2], x)
    return _run(x, w12, b12, None, None, w3, b3)


def _run(
    x: torch.Tensor,
    w1: torch.Tensor,
    b1: torch.Tensor | None,
    w2: torch.Tensor | None,
    b2: torch.Tensor | None,
    w3: torch.Tensor,
    b3: torch.Tensor | None,
) -> torch.Tensor:
    _require_like_x("w3", w3, ("O", w1.shape[-2]), x)
    if b3 is not None:
        _require_like_x("b3", b3, w3.shape[:1], x)
    rows = x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    operands = (rows, w1, b1, w2, b2, w3, b3)
    cast = autocast_dtype(x)
    dtype = x.dtype if cast is None else cast
    y = apply(SwiGLUFunction, *operands, dtype) if is_differentiated(*operands) else infer(operands, dtype)
    return y if x.ndim == 2 else y.view(*x.shape[:-1], w3.shape[0])


def _require_like_x(name: str, tensor: torch.Tensor, shape: tuple[int | str, ...], x: torch.Tensor) -> None:
    dtypes = (x.dtype,) if autocast_dtype(x) is None else FLOAT_DTYPES
    require_tensor(name, tensor, shape=shape, dtypes=dtypes, device=x.device)
