"""Holding a tile in few registers. Cutting and packing leave each value with its thread."""

import triton
import triton.language as tl

from farm_kernels.primitives import HAS_ASSEMBLY, halves


@triton.jit
def cut_columns(tile: tl.tensor, PARTS: tl.constexpr) -> tuple[tl.tensor, ...]:
    if PARTS == 1:
        parts = (tile,)
    else:
        left, right = halves(tile)
        parts = cut_columns(left, PARTS // 2) + cut_columns(right, PARTS // 2)
    return parts


@triton.jit
def pack(tile: tl.tensor) -> tl.tensor:
    """Two 16-bit columns to a word. A loop carries each value in a register of its own, whatever its width."""
    low, high = tile.to(tl.uint16, bitcast=True).reshape(tile.shape[0], tile.shape[1] // 2, 2).split()
    return low.to(tl.uint32) | (high.to(tl.uint32) << 16)


@triton.jit
def round_and_pack(tile: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """`pack(tile.to(dtype))` of an fp32 tile, in one instruction for each word where the compiler takes three."""
    if HAS_ASSEMBLY:
        low, high = tile.reshape(tile.shape[0], tile.shape[1] // 2, 2).split()
        CODE: tl.constexpr = "cvt.rn.bf16x2.f32 $0, $1, $2;" if dtype == tl.bfloat16 else "cvt.rn.f16x2.f32 $0, $1, $2;"
        words = tl.inline_asm_elementwise(CODE, "=r,r,r", [high, low], tl.uint32, is_pure=True, pack=1)
    else:
        words = pack(tile.to(dtype))
    return words


@triton.jit
def unpack(words: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    halves = tl.join(words.to(tl.uint16), (words >> 16).to(tl.uint16))
    return halves.reshape(words.shape[0], 2 * words.shape[1]).to(dtype, bitcast=True)


@triton.jit
def pin(words: tl.tensor) -> tl.tensor:
    """The same words, with their change from the accumulator's layout to memory's held at this place.

    The compiler cannot move that change back across a sum, nor on across a scan, even of one term. Left free, it
    either keeps the tile in both layouts, which spills, or converts every output.
    """
    words = tl.sum(words.reshape(words.shape[0], words.shape[1], 1), 2)
    return tl.cumsum(words.reshape(words.shape[0], words.shape[1], 1), 2).reshape(words.shape)


@triton.jit
def _pin_by_copying(words: tl.tensor) -> tl.tensor:
    """`pin` for compilers that do move a change of layout across a sum. They leave side effects where they are."""
    words = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [words], tl.uint32, is_pure=False, pack=1)
    return tl.cumsum(words.reshape(words.shape[0], words.shape[1], 1), 2).reshape(words.shape)


IS_NEW_COMPILER = bool(HAS_ASSEMBLY) and tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 8)
if IS_NEW_COMPILER:
    pin = _pin_by_copying
