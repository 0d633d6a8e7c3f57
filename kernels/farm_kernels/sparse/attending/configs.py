"""How the attention kernels are launched."""

from typing import NamedTuple

from farm_kernels.launching import Card

_LANE_BYTES = 16
_SPARE_SHARED_BYTES = 8 * 1024


class Work(NamedTuple):
    side: str  # forward, queries or keys; the last two are of the backward pass
    key_block: int  # the heads' sizes, as powers of two
    value_block: int
    element_bytes: int
    card: Card


class TileConfig(NamedTuple):
    rows: int
    step: int
    warps: int
    stages: int


class GatherConfig(NamedTuple):
    slots: int
    unroll: int
    warps: int


def for_tiles(work: Work, height: int) -> TileConfig:
    widest = max(work.key_block, work.value_block)
    if work.element_bytes == 4:  # three products each, on operands that are split in registers
        return TileConfig(32 if widest <= 128 else 16, 16, 4, 1)
    if widest > 128:
        config = TileConfig(height, 64, height // 16, 2) if work.side == "forward" else TileConfig(64, 32, 8, 2)
    else:
        config = _for_narrow_heads(work.side, widest)
    while _shared_bytes(config, work) > work.card.shared_memory_bytes - _SPARE_SHARED_BYTES:
        config = _smaller(config)
    return config


def _for_narrow_heads(side: str, widest: int) -> TileConfig:
    """Small enough for two programs or more on a multiprocessor, so that one multiplies while another does not."""
    if widest > 64 or (widest == 64 and side == "forward"):
        return TileConfig(64, 64, 4, 2)
    return TileConfig(64, 32 if side == "keys" else 64, 4, 3)


def for_gathers(work: Work) -> GatherConfig:
    lanes = min(32, max(work.key_block, work.value_block) * work.element_bytes // _LANE_BYTES)
    return GatherConfig(4 * 32 // lanes, 4 if work.side == "forward" else 1, 4)


def _shared_bytes(config: TileConfig, work: Work) -> int:
    both = work.key_block + work.value_block
    own = work.key_block if work.side == "forward" else both
    return (config.rows * own + config.stages * config.step * both) * work.element_bytes


def _smaller(config: TileConfig) -> TileConfig:
    if config.stages > 2:
        return config._replace(stages=2)
    if config.rows > 64:
        return config._replace(rows=64, warps=4)
    return config._replace(step=config.step // 2) if config.step > 16 else config._replace(rows=config.rows // 2)
