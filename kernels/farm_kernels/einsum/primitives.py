"""The Triton functions that generated kernels call."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from farm_kernels.primitives import HAS_ASSEMBLY


@triton.jit
def let_next_launch() -> None:
    if HAS_ASSEMBLY:
        gdc_launch_dependents()


@triton.jit
def wait_for_previous() -> None:
    """Until it has ended and its writes can be seen. A kernel that is launched early touches no memory before this."""
    if HAS_ASSEMBLY:
        gdc_wait()


@triton.jit
def load_realigned(rows: tl.tensor, index: tl.tensor, SIZE: tl.constexpr, mask: tl.tensor) -> tl.tensor:
    """For [R, 4 C] pointers to aligned rows of 16-bit numbers, the [R, 8 C] tile of the eight from each `index` on.

    Arguments repeat four times, once for each word of a vector. The eight lie in two aligned vectors, each of which
    is wholly inside the row's SIZE or reads as zero.
    """
    index = tl.broadcast_to(index, rows.shape)
    vector = index >> 3
    has_first = (vector >= 0) & (vector < SIZE // 8)
    has_second = (vector >= -1) & (vector < SIZE // 8 - 1) & (index & 7 != 0)
    if mask is not None:
        has_first, has_second = has_first & mask, has_second & mask
    pointers = (rows + vector * 8).to(tl.pointer_type(tl.uint32)) + tl.arange(0, rows.shape[1])[None, :] % 4
    w0, w1, w2, w3 = _words(tl.load(pointers, has_first, other=0))
    w4, w5, w6, w7 = _words(tl.load(pointers + 4, has_second, other=0))

    # Registers cannot be indexed by a variable, so this shifts by two words, by one, and by half of one.
    shift, _, _, _ = _words(index)
    far, near, bits = (shift & 4) != 0, (shift & 2) != 0, ((shift & 1) * 16).to(tl.uint64)
    v0, v1, v2 = tl.where(far, w2, w0), tl.where(far, w3, w1), tl.where(far, w4, w2)
    v3, v4, v5 = tl.where(far, w5, w3), tl.where(far, w6, w4), tl.where(far, w7, w5)
    u0, u1, u2 = tl.where(near, v1, v0), tl.where(near, v2, v1), tl.where(near, v3, v2)
    u3, u4 = tl.where(near, v4, v3), tl.where(near, v5, v4)
    even = tl.join(_funnel(u0, u1, bits), _funnel(u2, u3, bits))
    odd = tl.join(_funnel(u1, u2, bits), _funnel(u3, u4, bits))
    words = tl.join(even, odd)
    numbers = tl.join(words.to(tl.uint16), (words >> 16).to(tl.uint16))
    return numbers.reshape(rows.shape[0], 2 * rows.shape[1]).to(rows.dtype.element_ty, bitcast=True)


@triton.jit
def _words(vectors: tl.tensor) -> tuple[tl.tensor, ...]:
    even, odd = vectors.reshape(vectors.shape[0], vectors.shape[1] // 4, 2, 2).split()
    first, third = even.split()
    second, fourth = odd.split()
    return first, second, third, fourth


@triton.jit
def _funnel(low: tl.tensor, high: tl.tensor, bits: tl.tensor) -> tl.tensor:
    return (((high.to(tl.uint64) << 32) | low.to(tl.uint64)) >> bits).to(tl.uint32)
