"""A persistent matrix product with an epilogue that its caller supplies. Both passes are built on it.

The epilogues move several times a tile's bytes, and one program fills a multiprocessor, so the tensor cores would
idle meanwhile. A deferred epilogue avoids that: the finished tile is held in registers, in 16 bits, and is worked
off chunk by chunk between the next tile's steps, while their asynchronous products run.

An epilogue is two functions of a chunk, whose `patch` is what `patch_at` gives. `fetch(context, patch, WIDTH)` loads
a tuple of tiles, well ahead of `finish(context, patch, products, fetched, WIDTH)`, which computes and stores.
`products` is the chunk of the first band and that of the last.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from farm_kernels.launching import card_of, cdiv, copy_engine_serves
from farm_kernels.replaying import descriptor, launch
from farm_kernels.swiglu.configs import Config, suits_engine
from farm_kernels.swiglu.registers import cut_columns, pack, pin, round_and_pack, unpack


class Tiling(NamedTuple):
    """What a kernel is compiled for."""

    width: int  # columns of the result, in each band
    length: int  # of the sum
    bands: int  # 2: the right operand is two [width, length] matrices. 1: it is one [length, width] matrix
    rows: int
    columns: int  # in each band
    depth: int
    chunks: int
    group: int
    deferred: bool
    pieces: int  # that each tile of the last wave is cut into
    piece_stages: int


def engine_loads(left: torch.Tensor, rights: list[torch.Tensor], width: int) -> bool:
    """The tiles that go with the engine fit in registers only if the epilogue moves 16 bytes at a time."""
    return width % 8 == 0 and suits_engine(left.dtype, card_of(left.device)) and copy_engine_serves([left, *rights])


def launch_product(
    kernel: Any,
    config: Config,
    by_engine: bool,
    left: torch.Tensor,
    right: torch.Tensor,
    band_stride: int | None,
    *epilogue_arguments: Any,
) -> None:
    """With `band_stride`, `right` is the first of two bands, and the second starts that many elements after it."""
    rows, length = left.shape
    bands, width = (1, right.shape[1]) if band_stride is None else (2, right.shape[0])
    columns = config.columns // bands
    tiles = cdiv(rows, config.rows) * cdiv(width, columns)
    slots = config.resident * card_of(left.device).multiprocessors
    last_wave, pieces = tiles % slots, 1
    while pieces < config.most_pieces and 0 < 2 * pieces * last_wave <= slots:
        pieces *= 2
    whole_tiles = tiles - last_wave if pieces > 1 else tiles

    def right_source(columns: int) -> Any:
        if band_stride is None:
            return descriptor(right, [length, width], [width, 1], [config.depth, columns])
        return descriptor(right, [2, width, length], [band_stride, length, 1], [2, columns, config.depth])

    sources: tuple[Any, ...]
    if by_engine:
        left_source = descriptor(left, [rows, length], [length, 1], [config.rows, config.depth])
        sources = (left_source, right_source(columns), right_source(columns // pieces) if pieces > 1 else None, None)
    else:
        sources = (left, right, right, band_stride)
    deferred = config.deferred and cdiv(length, config.depth) >= config.chunks
    # Narrower tiles take shorter steps, so they load further ahead, in the same shared memory.
    piece_stages = config.stages * (config.rows + config.columns) // (config.rows + config.columns // pieces)
    tiling = Tiling(
        width,
        length,
        bands,
        config.rows,
        columns,
        config.depth,
        config.chunks,
        config.group,
        deferred,
        pieces,
        piece_stages,
    )
    grid, options = (min(slots, tiles * pieces),), {"num_warps": config.warps, "num_stages": config.stages}
    for first, end in _stretches(whole_tiles, slots, cdiv(length, config.depth), config.most_steps):
        share = (first, end, whole_tiles if end == whole_tiles else tiles)
        launch(kernel, grid, *sources, rows, *share, *epilogue_arguments, tiling, **options)


def _stretches(tiles: int, slots: int, steps: int, most_steps: int) -> list[tuple[int, int]]:
    """The first tile and the end of each launch.

    Programs share operands in the L2 cache only while they keep in step. They drift apart, until a launch ends.
    """
    waves = cdiv(tiles, slots)
    if waves * steps <= most_steps:
        return [(0, tiles)]
    size = slots * cdiv(waves, cdiv(waves * steps, most_steps))
    return [(first, min(first + size, tiles)) for first in range(0, tiles, size)]


@triton.jit
def multiply(
    left: tl.tensor,
    right: tl.tensor,
    narrow_right: tl.tensor,
    band_stride: tl.tensor,
    rows: tl.tensor,
    share: tl.tuple,
    context: tl.tuple,
    fetch: tl.constexpr,
    finish: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """Takes the arguments that `launch_product` passes, and an epilogue.

    The `share` is the first whole tile, the end of the whole tiles, and the first of those that are cut into pieces.
    """
    program = tl.program_id(0)
    own_first, end, first_cut = share[0] + program, share[1], share[2]
    if T.pieces > 1:
        # Pieces go first: the programs that have one then end later, and their last stores miss the others'.
        tile = first_cut + program // T.pieces
        if tile < tl.cdiv(rows, T.rows) * tl.cdiv(T.width, T.columns):
            row, column = _corner(tile, rows, T)
            column += program % T.pieces * (T.columns // T.pieces)
            operands = (left, narrow_right, band_stride, rows)
            _one_tile(operands, row, column, context, fetch, finish, T.pieces, T.piece_stages, T)
    if T.deferred:
        if own_first < end:
            _deferred_tiles((left, right, band_stride, rows), own_first, end, context, fetch, finish, T)
    else:
        for tile in range(own_first, end, tl.num_programs(0)):
            row, column = _corner(tile, rows, T)
            _one_tile((left, right, band_stride, rows), row, column, context, fetch, finish, 1, None, T)


@triton.jit
def _one_tile(
    operands: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    context: tl.tuple,
    fetch: tl.constexpr,
    finish: tl.constexpr,
    PIECES: tl.constexpr,
    STAGES: tl.constexpr,
    T: tl.constexpr,
) -> None:
    COLUMNS: tl.constexpr = T.columns // PIECES
    CHUNKS: tl.constexpr = (T.chunks + PIECES - 1) // PIECES
    total = tl.full([T.rows, T.bands * COLUMNS], 0, tl.float32)
    for start in tl.range(0, T.length, T.depth, num_stages=STAGES):
        total = _step(operands, row, column, start, total, T)
    _finish_tile(cut_columns(total, T.bands * CHUNKS), row, column, operands[3], context, fetch, finish, 1, T)


@triton.jit
def _deferred_tiles(
    operands: tl.tuple,
    first: tl.tensor,
    end: tl.tensor,
    context: tl.tuple,
    fetch: tl.constexpr,
    finish: tl.constexpr,
    T: tl.constexpr,
) -> None:
    STEPS: tl.constexpr = (T.length + T.depth - 1) // T.depth
    INTERVAL: tl.constexpr = STEPS // T.chunks
    CHUNK: tl.constexpr = T.columns // T.chunks
    dtype: tl.constexpr = operands[0].dtype
    rows = operands[3]

    # The first tile has none before it. It works off one chunk from past the last row, to fetch for the next.
    held_row, held_chunk = rows, 0
    held = cut_columns(tl.full([T.rows, T.bands * T.columns // 2], 0, tl.uint32), T.bands * T.chunks)
    fetched = [pack(one) for one in _fetch_chunk(held_row, 0, rows, context, fetch, CHUNK, T)]
    total = tl.full([T.rows, T.bands * T.columns], 0, tl.float32)
    programs = tl.num_programs(0)
    # Programs take turns, or all would reach for memory at once. At step 0 no product is running to hide a chunk.
    turn = INTERVAL - 1 - first % tl.maximum(INTERVAL - 1, 1)
    tile, step, row, column = first - programs, STEPS - 1, 0, 0
    # One flat loop, so that loading runs ahead into the next tile. Triton's own flattening loses the pipeline here.
    for _ in range(tl.cdiv(end - first, programs) * STEPS):
        step = tl.where(step == STEPS - 1, 0, step + 1)
        if step == 0:
            tile += programs
            row, column = _corner(tile, rows, T)
        total = _step(operands, row, column, step * T.depth, total, T)
        is_last = step >= (T.chunks - 1) * INTERVAL
        if (step % INTERVAL == turn) & (step < T.chunks * INTERVAL) & (is_last | (tile != first)):
            products = (unpack(pin(held[0]), dtype), unpack(pin(held[(T.bands - 1) * T.chunks]), dtype))
            ready = [unpack(one, dtype) for one in fetched]
            _finish_chunk(products, ready, held_row, held_chunk * CHUNK, rows, context, finish, T)
            held = _rotate(held)  # registers cannot be indexed by a variable
            held_row, held_chunk = tl.where(is_last, row, held_row), tl.where(is_last, column // CHUNK, held_chunk + 1)
            fetched = [pack(one) for one in _fetch_chunk(held_row, held_chunk * CHUNK, rows, context, fetch, CHUNK, T)]
        if step == STEPS - 1:
            held = cut_columns(round_and_pack(total, dtype), T.bands * T.chunks)
            # Zero. If it knows that, ptxas spends two instructions on each register, while no product runs.
            total = tl.full(total.shape, (rows < 0).to(tl.float32), tl.float32)
    last = [unpack(pin(one), dtype) for one in held]
    _finish_tile(last, held_row, held_chunk * CHUNK, rows, context, fetch, finish, 3, T)


@triton.jit
def _rotate(parts: tl.tuple) -> tuple[tl.tensor, ...]:
    return parts[1:] + parts[-1:]


@triton.jit
def _finish_tile(
    parts: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    context: tl.tuple,
    fetch: tl.constexpr,
    finish: tl.constexpr,
    AHEAD: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """All chunks in turn, fetching `AHEAD` of them before they are needed."""
    CHUNKS: tl.constexpr = len(parts) // T.bands
    CHUNK: tl.constexpr = parts[0].shape[1]
    fetched: tl.tuple = ()
    for lead in tl.static_range(CHUNKS + AHEAD):
        if lead < CHUNKS:
            fetched += (_fetch_chunk(row, column + lead * CHUNK, rows, context, fetch, CHUNK, T),)
        if lead >= AHEAD:
            products = (parts[lead - AHEAD], parts[(T.bands - 1) * CHUNKS + lead - AHEAD])
            _finish_chunk(
                products, fetched[lead - AHEAD], row, column + (lead - AHEAD) * CHUNK, rows, context, finish, T
            )


@triton.jit
def _fetch_chunk(
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    context: tl.tuple,
    fetch: tl.constexpr,
    CHUNK: tl.constexpr,
    T: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    return fetch(context, patch_at(row, column, rows, T.width, T.rows, CHUNK), T.width)


@triton.jit
def _finish_chunk(
    products: tl.tuple,
    fetched: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    context: tl.tuple,
    finish: tl.constexpr,
    T: tl.constexpr,
) -> None:
    finish(context, patch_at(row, column, rows, T.width, T.rows, products[0].shape[1]), products, fetched, T.width)


@triton.jit
def patch_at(
    row: tl.tensor, column: tl.tensor, rows: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The first row, in 64 bits; the rows, counted from it; the columns; and which rows and columns exist."""
    down = tl.arange(0, ROWS)[:, None]
    across = column + tl.arange(0, COLUMNS)[None, :]
    return tl.cast(row, tl.int64), down, across, (down < rows - row) & (across < WIDTH)


@triton.jit
def _corner(tile: tl.tensor, rows: tl.tensor, T: tl.constexpr) -> tuple[tl.tensor, ...]:
    IN_GROUP: tl.constexpr = T.group * ((T.width + T.columns - 1) // T.columns)
    first, within = tile // IN_GROUP * T.group, tile % IN_GROUP
    height = tl.minimum(tl.cdiv(rows, T.rows) - first, T.group)
    return (first + within % height) * T.rows, within // height * T.columns


@triton.jit
def _step(
    operands: tl.tuple, row: tl.tensor, column: tl.tensor, start: tl.tensor, total: tl.tensor, T: tl.constexpr
) -> tl.tensor:
    left, right, band_stride, rows = operands
    COLUMNS: tl.constexpr = total.shape[1] // T.bands
    if isinstance(left, tl.tensor_descriptor):
        a = left.load([row, start])
        if T.bands == 2:
            b = right.load([0, column, start]).reshape(2 * COLUMNS, T.depth).T
        else:
            b = right.load([start, column])
    else:
        down, along = row + tl.arange(0, T.rows)[:, None], start + tl.arange(0, T.depth)
        a_pointers = left + down.to(tl.int64) * T.length + along[None, :]
        a = tl.load(a_pointers, (down < rows) & (along[None, :] < T.length), other=0.0)
        lanes = tl.arange(0, T.bands * COLUMNS)[None, :]
        across = column + lanes % COLUMNS
        if T.bands == 2:
            b_pointers = right + (lanes // COLUMNS).to(tl.int64) * band_stride + across.to(tl.int64) * T.length
            b_pointers += along[:, None]
        else:
            b_pointers = right + along[:, None].to(tl.int64) * T.width + across
        b = tl.load(b_pointers, (along[:, None] < T.length) & (across < T.width), other=0.0)
    return tl.dot(a, b, total, input_precision="tf32x3" if a.dtype == tl.float32 else None)
