"""A model of matmul.cu's time, fitted to an H200's times for about 1,300 configs on 100 layers' shapes."""

import functools
import math

from farm_kernels.cuda.hopper import LINE_BYTES
from farm_kernels.einsum.configs import Overrides
from farm_kernels.einsum.matmul.configs import DEPTH, Config, Shape, configs_for, room_for
from farm_kernels.launching import Card, cdiv

# For one multiprocessor, in a nanosecond.
_FLOPS, _SHARED_MEMORY_BYTES, _STORED_BYTES, _EXCHANGED_SUMS = 8100, 347, 50, 11
# What the L2 cache gives when all load at once, by a sum's parts. It serves loads of the same lines together.
_CROWDED_BYTES = {1: 150, 2: 95}
# For the card.
_MEMORY_BYTES = 4400

_START_NS, _CLUSTER_NS = 1970, 525
_BUSY_SLOWDOWN = 0.18  # of products, when every multiprocessor has one
_NARROW_SLOWDOWN = 0.25  # of stores, for each further chunk in 64 columns
_TRANSPOSED_GAIN = 1.08  # of stores between tiles, since a warpgroup's boxes are larger than a warp's
_STEP_OVERLAP, _MEMORY_OVERLAP = 4, 2.7  # the powers by which a step's limits add up, and all steps with memory

# Below these it has not been timed against Triton.
_LEAST_FLOPS, _LEAST_SIDE, _LEAST_DEPTH = 4e9, 192, 320
_TRITONS_EXCESS = 1.25  # of its estimates over its times; more where memory is the limit, but it seldom wins there


@functools.lru_cache(maxsize=4096)
def quickest(shape: Shape, card: Card, forced: Overrides) -> tuple[Shape, Config]:
    """Of the product or its transpose."""
    shapes = [one for one in (shape, shape.transposed()) if forced.transposed in (None, one.output_is_transposed)]
    choices = [(one, config) for one in shapes for config in configs_for(one, card, forced)]
    if not choices:
        given = " ".join(f"{name}={value}" for name, value in vars(forced).items() if value is not None)
        raise ValueError(f"the product in CUDA has no config with {given} for {shape}")
    return min(choices, key=lambda choice: estimate_ns(choice[0], choice[1], card))


def beats_triton(shape: Shape, card: Card, tritons_ns: float) -> bool:
    """Triton can split a long sum into more parts than two."""
    flops = 2 * shape.rows * shape.columns * shape.depth
    if flops < _LEAST_FLOPS or min(shape.rows, shape.columns) < _LEAST_SIDE or shape.depth < _LEAST_DEPTH:
        return False
    return estimate_ns(*quickest(shape, card, Overrides()), card) < tritons_ns / _TRITONS_EXCESS


def estimate_ns(shape: Shape, config: Config, card: Card) -> float:
    area, places = config.rows * config.columns, math.prod(config.places(shape))
    waves = cdiv(places, room_for(config.cluster, card))
    step = _step_ns(shape, config, busy_share=places * config.cluster.size / (waves * card.multiprocessors))
    store = area * 2 / _STORED_BYTES * (1 + _NARROW_SLOWDOWN * (64 / config.chunk_columns - 1))
    if shape.output_is_transposed and waves > 1:
        store /= _TRANSPOSED_GAIN
    if config.cluster.parts > 1:
        tile = cdiv(shape.steps, 2) * step + area / _EXCHANGED_SUMS + store
    else:
        tile = shape.steps * step + store
    start = _START_NS + _CLUSTER_NS * (config.cluster.size > 1)
    return start + _overlapped((waves * tile, _memory_ns(shape)), _MEMORY_OVERLAP)


def _memory_ns(shape: Shape) -> float:
    loaded = (shape.rows + shape.columns) * shape.depth * shape.terms
    return 2 * (loaded + shape.rows * shape.columns) / _MEMORY_BYTES


def _step_ns(shape: Shape, config: Config, busy_share: float) -> float:
    right_lines = config.columns * DEPTH / config.chunk_columns if shape.right_is_transposed else config.columns
    lines = config.rows / config.cluster.across + right_lines / config.cluster.down  # a short one takes as long
    multiplied_bytes = config.rows // 64 * (64 + config.columns) * LINE_BYTES  # each band reads all of the right
    limits = (
        2 * config.rows * config.columns * DEPTH / _FLOPS * (1 + _BUSY_SLOWDOWN * busy_share),
        (config.stage_bytes + multiplied_bytes) / _SHARED_MEMORY_BYTES,
        lines * LINE_BYTES * busy_share / _CROWDED_BYTES[config.cluster.parts],
    )
    return _overlapped(limits, _STEP_OVERLAP)


def _overlapped(times: tuple[float, ...], power: float) -> float:
    return sum(one**power for one in times) ** (1 / power)
