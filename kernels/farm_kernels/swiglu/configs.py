"""How each product is tiled. Configs are chosen, not autotuned, so that a first call compiles only what it runs."""

from dataclasses import dataclass, replace

import torch

from farm_kernels.launching import Card, cdiv, next_power_of_2
from farm_kernels.swiglu.registers import IS_NEW_COMPILER


@dataclass(frozen=True)
class Config:
    rows: int
    columns: int  # of the accumulator; forward, half of them are W1's and half W2's
    depth: int
    warps: int
    stages: int
    chunks: int  # that a tile's epilogue is cut into, by columns
    deferred: bool = False  # the epilogue runs during the next tile's product
    resident: int = 1  # programs on a multiprocessor
    group: int = 16  # rows of tiles that are taken together, to share operands in the L2 cache
    most_pieces: int = 1  # that a tile of the last, partial wave may be cut into
    fused: bool = True  # backward only: if not, cuBLAS takes the product and a kernel of its own the epilogue
    most_steps: int = 2048  # along the sum, that a program takes in one launch


# For 16-bit operands that the copy engine can load, in Hopper's 227 KiB of shared memory.
BY_ENGINE = {
    "inference": Config(128, 256, 64, warps=8, stages=4, chunks=4, deferred=True, most_pieces=4),
    "forward": Config(128, 256, 64, warps=8, stages=4, chunks=4, deferred=True, most_pieces=4),
    "backward": Config(128, 256, 64, warps=8, stages=4, chunks=4, deferred=True, most_pieces=4),
}
_BY_POINTERS = Config(128, 128, 32, warps=8, stages=4, chunks=4, resident=2, group=8)
_FP32 = Config(64, 64, 32, warps=4, stages=3, chunks=1, resident=2, group=8)
_UNFUSED = Config(128, 64, 0, warps=8, stages=1, chunks=1, fused=False)
_FEW_ROWS = 64
_LEAST_FILL = 0.84  # of the card, by the fused backward kernel's tiles; under it, cuBLAS and one more pass are quicker
_WIDEST_SUMMED, _FEWEST_ROWS_SUMMED = 8192, 256  # for dx as one product; a wider H gains under 2%
_MOST_STAGES = 8
_SPARE_SHARED_BYTES = 10 * 1024  # of each program, for its epilogue and barriers


def suits_engine(dtype: torch.dtype, card: Card) -> bool:
    return dtype.itemsize == 2 and card.has_hoppers_shared_memory


def forward_config(rows: int, width: int, dtype: torch.dtype, by_engine: bool, trains: bool, card: Card) -> Config:
    if not by_engine:
        return _FP32 if dtype == torch.float32 else _BY_POINTERS
    config = BY_ENGINE["forward" if trains else "inference"]
    tiles = cdiv(rows, config.rows) * cdiv(2 * width, config.columns)
    is_small = rows <= _FEW_ROWS or 2 * tiles < card.multiprocessors
    return _for_few_rows(rows, width, card) if is_small else config


def _for_few_rows(rows: int, width: int, card: Card) -> Config:
    """The time is that of reading the weights, so every multiprocessor gets a tile, and loads far ahead for it."""
    height = min(max(next_power_of_2(rows), 16), _FEW_ROWS)
    tiles = {columns: cdiv(rows, height) * cdiv(2 * width, columns) for columns in (128, 64, 32)}
    columns = next((columns for columns, count in tiles.items() if count >= card.multiprocessors), min(tiles))
    resident = 1 if tiles[columns] <= card.multiprocessors else 2
    depth = 64 if height + columns > 96 else 128
    room = card.shared_memory_bytes // resident - _SPARE_SHARED_BYTES
    stages = min(room // (2 * (height + columns) * depth), _MOST_STAGES)
    return Config(height, columns, depth, warps=4, stages=stages, chunks=1, resident=resident)


def backward_config(
    rows: int, width: int, dtype: torch.dtype, by_engine: bool, sums_biases: bool, card: Card
) -> Config:
    if not by_engine:
        # Three TF32 products cost more than the pass over memory that fusing would save.
        return _UNFUSED if dtype == torch.float32 else _BY_POINTERS
    config = BY_ENGINE["backward"]
    if _fill(rows, width, config, card) < _LEAST_FILL:
        return _UNFUSED
    if sums_biases and IS_NEW_COMPILER:  # which would spill dozens of registers for each chunk's sums
        return replace(config, chunks=2 * config.chunks)
    return config


def _fill(rows: int, width: int, config: Config, card: Card) -> float:
    """A last wave that is cut into pieces takes half a wave's time, however narrow they are."""
    half_waves = cdiv(2 * cdiv(rows, config.rows) * cdiv(width, config.columns), card.multiprocessors)
    return 2 * rows * width / (half_waves * card.multiprocessors * config.rows * config.columns)


def sums_in_one_product(rows: int, inputs: int, width: int, dtype: torch.dtype, card: Card) -> bool:
    """For dx. cuBLAS splits a long sum over few tiles better."""
    fills_card = rows >= _FEWEST_ROWS_SUMMED and rows * inputs >= 128 * 64 * card.multiprocessors
    return card.runs_hopper_cuda and dtype.itemsize == 2 and fills_card and width <= _WIDEST_SUMMED
