"""The most that this card was seen to do: a large copy, and a large matrix product on random data."""

from collections.abc import Callable

import torch

from farm.measuring.compat import torch_internals
from farm.measuring.flags import Flags
from farm.measuring.timing.timers import Plain, Timer

_COPIED_BYTES = 2**30
_SAMPLES, _SECONDS = 4, 0.02  # brief, since a card that has been at its power limit runs the next case slower


def copy_gbps(timer: Timer) -> float:
    """Bytes read plus bytes written."""
    size = min(_COPIED_BYTES, torch.cuda.mem_get_info()[1] // 64 * 4)
    source = torch.rand(size // 4, dtype=torch.float32, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / _best_us(timer, lambda: target.copy_(source)) / 1e3


def product_tflops(timer: Timer, dtype: torch.dtype) -> float:
    """fp32 counts as TF32, which is the fastest that a kernel can multiply it."""
    size = 8192 if dtype.itemsize <= 2 else 4096
    left, right = (torch.randn(size, size, dtype=torch.float32, device="cuda").to(dtype) for _ in range(2))
    multiply = torch_internals.fp8_product(left, right.T) if dtype.itemsize == 1 else lambda: left @ right.T
    flags = Flags.capture()
    try:
        torch.set_float32_matmul_precision("high")
        return 2 * size**3 / _best_us(timer, multiply) / 1e6
    finally:
        flags.apply()


def _best_us(timer: Timer, work: Callable[[], object]) -> float:
    return min(timer.take(Plain(work), _SAMPLES, _SECONDS).samples_us)
