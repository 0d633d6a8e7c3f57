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
def fetch_straddled(rows: tl.tensor, index: tl.tensor, SIZE: tl.constexpr, mask: tl.tensor) -> tuple[tl.tensor, ...]:
    """For [R, 4 C] pointers to aligned rows of 16-bit numbers, what `realign` needs of the eight from each `index` on.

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
    return tl.load(pointers, has_first, other=0), tl.load(pointers + 4, has_second, other=0), index.to(tl.int32)


@triton.jit
def realign(fetched: tl.tuple, dtype: tl.constexpr) -> tl.tensor:
    """The [R, 8 C] tile. Registers cannot be indexed by a variable, so it shifts by two words, one, and half of one."""
    w0, w1, w2, w3 = _words(fetched[0])
    w4, w5, w6, w7 = _words(fetched[1])
    shift, _, _, _ = _words(fetched[2])
    far, near, bits = (shift & 4) != 0, (shift & 2) != 0, shift * 16
    v0, v1, v2 = tl.where(far, w2, w0), tl.where(far, w3, w1), tl.where(far, w4, w2)
    v3, v4, v5 = tl.where(far, w5, w3), tl.where(far, w6, w4), tl.where(far, w7, w5)
    u0, u1, u2 = tl.where(near, v1, v0), tl.where(near, v2, v1), tl.where(near, v3, v2)
    u3, u4 = tl.where(near, v4, v3), tl.where(near, v5, v4)
    low = tl.join(tl.join(u0, u2), tl.join(u1, u3))
    high = tl.join(tl.join(u1, u3), tl.join(u2, u4))
    numbers = tl.join(*_funnel(low, high, bits[:, :, None, None]))
    return numbers.reshape(shift.shape[0], 8 * shift.shape[1]).to(dtype, bitcast=True)


@triton.jit
def _words(vectors: tl.tensor) -> tuple[tl.tensor, ...]:
    even, odd = vectors.reshape(vectors.shape[0], vectors.shape[1] // 4, 2, 2).split()
    first, third = even.split()
    second, fourth = odd.split()
    return first, second, third, fourth


@triton.jit
def _funnel(low: tl.tensor, high: tl.tensor, bits: tl.tensor) -> tuple[tl.tensor, ...]:
    """The halves of the word that starts `bits` % 32 into two. One instruction, where the compiler takes three."""
    if HAS_ASSEMBLY:
        CODE: tl.constexpr = "{ .reg .b32 word; shf.r.wrap.b32 word, $2, $3, $4; mov.b32 {$0, $1}, word; }"
        first, second = tl.inline_asm_elementwise(
            CODE, "=h,=h,r,r,r", [low, high, bits], (tl.uint16, tl.uint16), is_pure=True, pack=1
        )
    else:
        word = ((high.to(tl.uint64) << 32) | low.to(tl.uint64)) >> (bits & 31).to(tl.uint64)
        first, second = word.to(tl.uint16), (word >> 16).to(tl.uint16)
    return first, second
