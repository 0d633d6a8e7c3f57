"""From a cell of a tile to its place among the values."""

import triton
import triton.language as tl

from farm_kernels.sparse import layout

RUN = tl.constexpr(layout.RUN)


@triton.jit
def locate(run: tl.tensor, cell: tl.tensor) -> tuple[tl.tensor, ...]:
    """The entry of a run's cell, and whether it is stored."""
    bits, bit = run.to(tl.uint32), 1 << tl.cast(cell, tl.uint32)
    return (run >> 32).to(tl.uint32) + _count_bits(bits & (bit - 1)), (bits & bit) != 0


@triton.jit
def along_rows(ptr: tl.tensor, entry: tl.tensor) -> tl.tensor:
    """ptr + entry, with a warp's lanes laid along a row. Being unaligned, the elements are still taken singly."""
    return tl.max_contiguous(ptr + entry, [1, 2])


@triton.jit
def _count_bits(x: tl.tensor) -> tl.tensor:
    """LLVM knows this for a population count, and makes it one instruction. The interpreter has no libdevice."""
    x -= (x >> 1) & 0x55555555
    x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
    return (((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24
