"""The sparse family's schedules with their configs as keyword arguments, beside the default that the rules choose."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from copying import copy_of

from farm_kernels.launching import card_of, cdiv
from farm_kernels.sparse import benchmark as built_in
from farm_kernels.sparse import configs, row_softmax, sddmm_gathers, sddmm_tiles, spmm_gathers, spmm_tiles
from farm_kernels.sparse.layout import Layout
from farm_kernels.sparse.planning import plan

Layouts = dict[str, Layout]  # by the tile's shape
TILES = {"64x64": (64, 64), "64x128": (64, 128), "128x64": (128, 64), "128x128": (128, 128)}


sddmm = copy_of(built_in.sddmm, ["default"])
masked_matmul = copy_of(built_in.masked_matmul, ["default"])
sparse_softmax = copy_of(built_in.sparse_softmax, ["default"])
spmm = copy_of(built_in.spmm, ["default"])


@dataclasses.dataclass
class Planner:
    """Plans in a case's first call, which is not timed, since `prepare` is not told the config."""

    mask: torch.Tensor
    layouts: Layouts = dataclasses.field(default_factory=dict)

    def layout(self, tile: str = "64x64") -> Layout:
        if tile not in self.layouts:
            m, n = self.mask.shape
            self.layouts[tile] = plan(*self.mask.nonzero().unbind(1), (m, n), True, TILES[tile])
        return self.layouts[tile]


def _planned(*inputs: torch.Tensor) -> list[Any]:
    return [Planner(one) if one.dtype == torch.bool else one for one in inputs]


def _transposed(a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor) -> list[Any]:
    return _planned(a, b.mT, mask)


def _work(operand: torch.Tensor) -> configs.Work:
    return configs.work_of(operand, card_of(operand.device))


def _sample(
    schedule: Callable[..., None], a: torch.Tensor, b: torch.Tensor, layout: Layout, config: Any
) -> torch.Tensor:
    out = a.new_empty(len(a), layout.entries)
    schedule(a, b, out, layout, config)
    return out


def _sum(
    schedule: Callable[..., None], values: torch.Tensor, dense: torch.Tensor, layout: Layout, config: Any
) -> torch.Tensor:
    out = dense.new_empty(len(dense), layout.rows, dense.shape[2])
    schedule(values, dense, out, layout, config)
    return out


@sddmm.provider("entries", prepare=_planned)
@masked_matmul.provider("entries", prepare=_transposed)
def by_entries(
    a: torch.Tensor, b: torch.Tensor, planner: Planner, warps: int = 4, line_bytes: int = 128, registers: int = 80
) -> torch.Tensor:
    config = configs.gather(_work(b), warps, line_bytes, registers=registers)
    return _sample(sddmm_gathers.by_entries, a, b, planner.layout(), config)


@sddmm.provider("rows", prepare=_planned)
def by_rows(a: torch.Tensor, b: torch.Tensor, planner: Planner, team: int = 4, unroll: int = 1) -> torch.Tensor:
    config = configs.gather(_work(b), warps=4, team=team, unroll=unroll, registers=128)
    return _sample(sddmm_gathers.by_rows, a, b, planner.layout(), config)


@sddmm.provider("tiles", prepare=_planned)
@masked_matmul.provider("tiles", prepare=_transposed)
def by_tiles(
    a: torch.Tensor,
    b: torch.Tensor,
    planner: Planner,
    tile: str = "64x64",
    warps: int = 4,
    depth: int = 32,
    split: str = "tf32x3",
    flipped: bool = True,
    stages: int = 3,
) -> torch.Tensor:
    config = configs.Product(*TILES[tile], depth, split, warps, stages, flipped)
    return _sample(sddmm_tiles.by_tiles, a, b, planner.layout(tile), config)


@spmm.provider("rows", prepare=_planned)
def sum_by_rows(
    values: torch.Tensor,
    planner: Planner,
    dense: torch.Tensor,
    warps: int = 8,
    line_bytes: int = 128,
    resident: int = 0,
    team: int = 1,
    unroll: int = 4,
    chunks: int = 1,
) -> torch.Tensor:
    """`resident` programs stay on each multiprocessor. With 0 there is a program for each block of rows."""
    work = _work(dense)
    slices = work.batches * cdiv(work.row_bytes, line_bytes * chunks)
    sharers = resident and max(1, resident * work.card.multiprocessors // slices)
    registers = min(128, 2048 // warps)
    config = configs.gather(
        work, warps, line_bytes, chunks=chunks, team=team, unroll=unroll, sharers=sharers, registers=registers
    )
    return _sum(spmm_gathers.by_rows, values, dense, planner.layout(), config)


@spmm.provider("tiles", prepare=_planned)
def sum_by_tiles(
    values: torch.Tensor,
    planner: Planner,
    dense: torch.Tensor,
    tile: str = "64x64",
    columns: int = 64,
    warps: int = 4,
    split: str = "bf16x6",
    stages: int = 5,
) -> torch.Tensor:
    config = configs.Product(TILES[tile][0], columns, 32, split, warps, stages)
    return _sum(spmm_tiles.by_tiles, values, dense, planner.layout(tile), config)


@sparse_softmax.provider("rows", prepare=_planned)
def normalise(values: torch.Tensor, planner: Planner, lanes: int = 32, warps: int = 4) -> torch.Tensor:
    layout, out = planner.layout(), torch.empty_like(values)
    config = configs.Softmax(32 * warps // lanes, lanes, cdiv(layout.longest_short_row, lanes), warps)
    row_softmax.normalise(values, None, out, layout, config)
    return out
