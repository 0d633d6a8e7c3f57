"""A rough model of a product's time, whose terms are fitted to an H100's times for the rule's alternatives."""

import math

from farm_kernels.einsum.configs import Config, Cut, Work, count_waves, operand_sides
from farm_kernels.einsum.tiles import Access, Means
from farm_kernels.launching import cdiv

# For one multiprocessor, in a nanosecond.
_FLOPS = 7550
_LOADED_BYTES = {Means.ENGINE: 101, Means.VECTORS: 83, Means.POINTERS: 83, Means.REALIGNED: 25}
_STORED_BYTES = 41
_HIDDEN_STORE_GAIN = 4  # the engine stores a tile while the next is realigned
_LAST_BYTES, _LAST_PARTIAL_BYTES = 26, 12  # no product hides a program's last store
# For the card.
_MEMORY_BYTES = 2800

_LINE_BYTES = 128  # a shorter row of a tile takes as long
_START_NS, _ENGINE_START_NS, _REDUCTION_NS = 1260, 170, 2300
_TILE_NS, _ENGINE_PROGRAM_NS = 30, 1000
_REALIGNING_NS = 800  # that a step waits for its loads
_SLOWDOWN = {Means.ENGINE: 1.0, Means.VECTORS: 1.05, Means.POINTERS: 2.0, Means.REALIGNED: 1.05}
_SLOWDOWN_UNDER_64_ROWS = 5  # too few for a warpgroup's product
_CHAINED_TERM_NS = 1.8  # of such a tile's sum, however narrow the tile, since each product waits for the last


def estimate_ns(work: Work, cut: Cut, config: Config) -> float:
    has_engine = Means.ENGINE in (cut.left.means, cut.right.means)
    waves = count_waves(work, cut, config.splits)
    rounds = cdiv(waves, config.resident)
    if rounds > 1:
        waves = rounds * config.resident  # the last round is not spread evenly
    turnover = cut.rows * max(_LINE_BYTES, cut.columns * work.itemsize) / _STORED_BYTES
    if config.holds_left and cut.output.means == Means.ENGINE:
        turnover /= _HIDDEN_STORE_GAIN
    turnover += _ENGINE_PROGRAM_NS if has_engine and not config.persistent else 0
    tile = cdiv(cut.steps, config.splits) * _step_ns(work, cut, config) + _TILE_NS
    busy = waves * tile + (rounds - 1) * turnover

    start = _START_NS + (_ENGINE_START_NS if has_engine else 0)
    if config.splits > 1:
        end = cut.area * 4 / _LAST_PARTIAL_BYTES + _REDUCTION_NS
        # The terms above cover one wave's partial results. Those of the others are stored and read too.
        end += (waves - 1) * cut.area * 4 * (1 / _LAST_PARTIAL_BYTES + work.card.multiprocessors / _MEMORY_BYTES)
    else:
        end = cut.area * work.itemsize / _LAST_BYTES
    return start + math.hypot(busy, work.bytes / _MEMORY_BYTES) + end


def _step_ns(work: Work, cut: Cut, config: Config) -> float:
    multiplying = 2 * cut.area * cut.depth / _FLOPS * (_SLOWDOWN_UNDER_64_ROWS if cut.rows < 64 else 1)
    left, right = (side * cut.depth * _element_ns(access, work.itemsize) for side, access in operand_sides(work, cut))
    loading = right if config.holds_left else left + right
    means = cut.left.means, cut.right.means
    step = (max(multiplying, loading) + min(multiplying, loading) / 2) * max(_SLOWDOWN[one] for one in means)
    if cut.rows < 64 and not work.is_pointwise:
        step = max(step, cut.depth * _CHAINED_TERM_NS / math.sqrt(config.resident))  # programs partly overlap
    return step + (_REALIGNING_NS / config.resident if Means.REALIGNED in means else 0)


def _element_ns(access: Access, itemsize: int) -> float:
    moved_bytes = max(itemsize, _LINE_BYTES / access.box[-1][1]) if access.box else itemsize
    return moved_bytes / _LOADED_BYTES[access.means]
