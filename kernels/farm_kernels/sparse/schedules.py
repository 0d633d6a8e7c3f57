"""The default schedule: the one with the least estimated time, beyond what all take to start and read their operands.

The terms are fitted to an H100's times. Rates are for one multiprocessor, in a microsecond.
"""

from farm_kernels.launching import cdiv
from farm_kernels.sparse import configs
from farm_kernels.sparse.configs import Gather, Product, Work
from farm_kernels.sparse.layout import RUN, Layout

_SDDMM_BYTES, _SPMM_BYTES = {"rows": 210e3, "entries": 150e3}, 280e3  # gathered
_ELEMENT_BYTES, _ENTRY_BYTES = 2, 170  # what an element's arithmetic and an entry's indices are worth
_GATHER_STEP_US = 0.35  # one dependent load
_COPIED_BYTES = 21e3
_LAUNCH_US = 3.0

_TILE_FLOPS = {4: 0.8e6, 2: 4e6}  # by the operands' item size
_SDDMM_CELLS, _SPMM_CELLS = {4: 3700, 2: 8000}, {4: 5000, 2: 3300}  # moved between a tile and the values
_STEP_US = 0.8  # of a program of tiles that runs alone


def for_sddmm(layout: Layout, work: Work) -> str:
    # Keeping a's row in registers pays for one more dependent load only if the row has many entries.
    gathering = "rows" if layout.entries >= 16 * layout.rows and not configs.is_uneven(layout, work) else "entries"
    if not layout.runs.numel():
        return gathering
    gathers_us = _gathering_us(layout, work, _SDDMM_BYTES[gathering]) + _transposing_us(layout, work)
    steps = cdiv(work.width, configs.sddmm_tiles(layout, work).depth)
    tiles_us = max(_tiles_us(layout, work, max(RUN, work.width), _SDDMM_CELLS[work.itemsize]), steps * _STEP_US)
    return "tiles" if tiles_us < gathers_us else gathering


def for_spmm(layout: Layout, work: Work) -> Gather | Product:
    """The config of `rows` or of `tiles`, since the estimates need both."""
    rows = configs.spmm_rows(layout, work)
    if not layout.runs.numel():
        return rows
    steps = max(layout.longest_short_row / rows.team, layout.longest_row / rows.slots) / rows.unroll
    rows_us = max(_gathering_us(layout, work, _SPMM_BYTES), steps * _GATHER_STEP_US) + _transposing_us(layout, work)
    tiles = configs.spmm_tiles(layout, work)
    slices_us = cdiv(work.width, tiles.columns) * _tiles_us(layout, work, tiles.columns, _SPMM_CELLS[work.itemsize])
    tiles_us = max(slices_us, layout.longest_piece * layout.tile_columns // RUN * _STEP_US)
    return tiles if tiles_us + (_LAUNCH_US if layout.partial_sums else 0) < rows_us else rows


def _gathering_us(layout: Layout, work: Work, rate: float) -> float:
    entry_bytes = work.row_bytes + work.width * _ELEMENT_BYTES + _ENTRY_BYTES
    return work.batches * layout.entries * entry_bytes / (rate * work.card.multiprocessors)


def _transposing_us(layout: Layout, work: Work) -> float:
    moved = 2 * work.batches * layout.columns * work.row_bytes
    return _LAUNCH_US + moved / (_COPIED_BYTES * work.card.multiprocessors) if work.is_transposed else 0


def _tiles_us(layout: Layout, work: Work, products_of_a_cell: int, cells_rate: float) -> float:
    flops_rate = _TILE_FLOPS[work.itemsize] / (1 if work.card.is_hopper_or_later else 3)
    cells = work.batches * layout.tiles * layout.tile_rows * layout.tile_columns
    return cells * (2 * products_of_a_cell / flops_rate + 1 / cells_rate) / work.card.multiprocessors
