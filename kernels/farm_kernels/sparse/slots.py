"""How the row kernels share out rows.

A program is a column of slots, each a few lanes that walk along one row. Rows come longest first, so that a block's
are about equally long. A team of neighbouring slots shares a row, and a long row has all the slots of a block.
"""

import triton
import triton.language as tl

from farm_kernels.launching import cdiv
from farm_kernels.sparse.layout import Layout


def count_blocks(layout: Layout, rows_in_a_block: int) -> int:
    return layout.long_rows + cdiv(layout.rows - layout.long_rows, rows_in_a_block)


@triton.jit
def take_block(
    spans_ptr: tl.tensor,
    block: tl.tensor,
    rows: tl.tensor,
    long_rows: tl.tensor,
    SLOTS: tl.constexpr,
    TEAM: tl.constexpr,
    UNROLL: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Each slot's row (or -1), first entry and end, as [SLOTS, 1]; then the step, and the length of the longest row.

    A slot takes UNROLL neighbouring entries at each step.
    """
    slot = tl.arange(0, SLOTS)[:, None]
    is_long = block < long_rows
    leader = tl.where(is_long, block, long_rows + (block - long_rows) * (SLOTS // TEAM)).to(tl.int64)
    rank = leader + tl.where(is_long, 0, slot // TEAM)
    row = tl.load(spans_ptr + 3 * rank, rank < rows, other=-1)
    start = tl.load(spans_ptr + 3 * rank + 1, rank < rows, other=0)
    end = tl.load(spans_ptr + 3 * rank + 2, rank < rows, other=0)
    # Read again, since a maximum over the slots would make the warps wait for one another.
    longest = tl.load(spans_ptr + 3 * leader + 2) - tl.load(spans_ptr + 3 * leader + 1)
    member = tl.where(is_long, slot, slot % TEAM)
    return row, start + member * UNROLL, end, tl.where(is_long, SLOTS, TEAM) * UNROLL, longest


@triton.jit
def load_entries(
    ptr: tl.tensor, entry: tl.tensor, end: tl.tensor, UNROLL: tl.constexpr, other: tl.constexpr
) -> tl.tuple:
    """A tuple, where a further axis would be spread over threads and need shared memory to come back."""
    loaded: tl.tuple = ()
    for index in tl.static_range(UNROLL):
        loaded += (tl.load(ptr + entry + index, index < end - entry, other=other),)
    return loaded
