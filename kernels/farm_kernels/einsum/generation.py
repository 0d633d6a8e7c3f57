"""Writes the Triton source of a plan's kernels. Sizes and strides are constants in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from farm_kernels.einsum.addressing import Address, Source, Track, coordinates, lanes, starts
from farm_kernels.einsum.expressions import scalar_digit, scaled
from farm_kernels.einsum.operands import Loader
from farm_kernels.einsum.planning import Product
from farm_kernels.einsum.repacking import Repack
from farm_kernels.einsum.tiles import Means, Span, count, length
from farm_kernels.einsum.views import Extents, View
from farm_kernels.launching import cdiv

_PREAMBLE = """\
import triton
import triton.language as tl

from farm_kernels.einsum.primitives import fetch_straddled, let_next_launch, realign, wait_for_previous
from farm_kernels.primitives import halves


@triton.jit
"""
_NARROW = 2**31 - 2**16  # a last tile's lanes count on past the end


@dataclass(frozen=True)
class Kernel:
    name: str
    text: str
    tables: tuple[int, ...]  # that it takes, after its operands and its output


def repack_kernel(repack: Repack, leads: bool) -> Kernel:
    """If it `leads`, the next kernel may be set up while it runs."""
    views = repack.source.view, repack.target
    source = Source(repack.extents, _is_wide(repack.extents, views, [repack.batch, repack.rows, repack.columns], 1))
    if leads:
        source.line("let_next_launch()")
    source.let("tile", source.index("tl.program_id(0)"))
    across, down, programs = repack.columns.count, repack.rows.count, repack.programs
    batch = starts(
        source, "batch", (repack.batch,), _position(source, "batch", down * across, repack.batch.count, programs)
    )
    rows = starts(source, "row", (repack.rows,), _position(source, "row", across, down, programs))
    columns = starts(source, "column", (repack.columns,), _position(source, "column", 1, across, programs))
    loader = Loader(source, "operand", repack.source, (repack.rows,), (repack.columns,))
    for tracks in (batch, rows, columns):
        loader.add(tracks)
    tile = loader.load()
    address = Address(source, "output", repack.target)
    address.add(batch + lanes(source, "output", rows, False) + lanes(source, "output", columns, True))
    address.store(tile)
    return _kernel("einsum_repack", ["operand", "output"], views, source)


def product_kernel(product: Product, is_fp32: bool, follows: bool, leads: bool) -> Kernel:
    """If it `follows`, it may be set up before its operands are written."""
    config = product.config
    views = product.left.view, product.right.view, product.output.view
    spans = [product.batch, *product.rows, *product.columns, *product.depth]
    is_wide = _is_wide(product.extents, views, spans, config.splits) or count(product.depth) >= _NARROW
    source = Source(product.extents, is_wide)
    if follows:
        source.line("wait_for_previous()")
    if leads:
        source.line("let_next_launch()")
    first = source.index("tl.program_id(0)")
    if config.holds_left:
        _multiply_by_held(source, product, first)
    elif config.persistent:
        # A counter of its own keeps the stores' addresses out of the loading stages, which run ahead.
        source.let("stored", f"{first} - {product.programs:d}")
        with source.block(f"for tile in tl.range({first}, {product.tiles:d}, {product.programs:d}, flatten=True)"):
            _accumulate(source, product, is_fp32)
            source.line(f"stored += {product.programs:d}")
            _store(source, product, "stored")
    else:
        source.let("tile", first)
        _accumulate(source, product, is_fp32)
        _store(source, product, "tile")
    return _kernel("einsum_product", ["left", "right", "output"], views, source)


def _accumulate(source: Source, product: Product, is_fp32: bool) -> None:
    batch_place, row_place, column_place = _places(source, product, "tile")
    batch = starts(source, "batch", (product.batch,), batch_place)
    rows = starts(source, "row", product.rows, row_place)
    left = Loader(source, "left", product.left, product.rows, product.depth)
    if product.is_pointwise:
        right, across = Loader(source, "right", product.right, product.rows, product.depth), rows
    else:
        right = Loader(source, "right", product.right, product.depth, product.columns)
        across = starts(source, "column", product.columns, column_place)
    for loader, tracks in ((left, batch), (left, rows), (right, batch), (right, across)):
        loader.add(tracks)

    width = length(product.depth if product.is_pointwise else product.columns)
    # Zero either way. If it knows that, ptxas spends two instructions on each register between tiles.
    zero = "tl.program_id(2).to(tl.float32)" if product.config.persistent else "0"
    source.let("total", f"tl.full([{length(product.rows):d}, {width:d}], {zero}, tl.float32)")
    with _steps(source, product, left, right) as (a, b):
        if product.is_pointwise:
            source.line(f"total += {a}.to(tl.float32) * {b}.to(tl.float32)")
        else:
            precision = ', input_precision="tf32x3"' if is_fp32 else ""
            source.let("total", f"tl.dot({a}, {b}, total{precision})")


@contextmanager
def _steps(source: Source, product: Product, *loaders: Loader) -> Iterator[list[str]]:
    """The loop over the depth, and each operand's tile in it.

    Triton's pipeline would take a realigned tile through shared memory twice. So it is fetched into registers a step
    ahead, and its tables are read two steps ahead.
    """
    steps = count(product.depth)
    first, end = "0", f"{steps:d}"
    if product.config.splits > 1:
        share = cdiv(steps, product.config.splits)
        source.let("split", source.index("tl.program_id(1)"))
        first = source.let("first_step", f"split * {share:d}")
        end = source.let("end_step", f"tl.minimum(first_step + {share:d}, {steps:d})")

    def depth_at(name: str, step: str) -> list[Track]:
        return starts(source, f"{name}_depth", product.depth, source.let(f"{name}_step", source.index(step)))

    early = [loader for loader in loaders if loader.is_realigned and steps > 1]
    for loader in early:
        loader.look_up(depth := depth_at("opening", first))
        loader.fetch(depth)
        loader.look_up(depth_at("second", f"tl.minimum({first} + 1, {steps - 1:d})"))

    def tile_of(loader: Loader) -> str:
        if loader not in early:
            loader.add(depth_at("this", "step"))
            return loader.load()
        tile = loader.take_fetched()
        loader.fetch(depth_at("next", "step + 1"), f"step + 1 < {end}")
        loader.look_up(depth_at("later", f"tl.minimum(step + 2, {steps - 1:d})"))
        return tile

    with source.block(f"for step in range({first}, {end})"):
        yield [tile_of(loader) for loader in loaders]


def _multiply_by_held(source: Source, product: Product, first: str) -> None:
    """The left operand is one tile, which is loaded once. Each right one is asked for as early as it can be."""
    depth = starts(source, "depth", product.depth, "0")
    left = Loader(source, "left", product.left, product.rows, product.depth)
    left.add(starts(source, "row", product.rows, "0"))
    left.add(depth)

    def fetch(tile: str) -> Loader:
        right = Loader(source, "right", product.right, product.depth, product.columns)
        place = source.let("fetched", f"tl.minimum({tile}, {product.tiles - 1:d})")  # tables are read in any case
        right.add(starts(source, "column", product.columns, place))
        right.fetch(depth, f"{tile} < {product.tiles:d}")
        return right

    right, held = fetch(first), left.load()
    with source.block(f"for tile in range({first}, {product.tiles:d}, {product.programs:d})"):
        taken = right.take_fetched()
        fetch(f"tile + {product.programs:d}")
        source.let("total", f"tl.dot({held}, {taken})")
        _store(source, product, "tile")


def _store(source: Source, product: Product, tile: str) -> None:
    batch_place, row_place, column_place = _places(source, product, tile)
    batch = starts(source, "out_batch", (product.batch,), batch_place)
    rows = starts(source, "out_row", product.rows, row_place)
    columns = starts(source, "out_column", product.columns, column_place)
    summed = "tl.sum(total, 1)[:, None]" if product.is_pointwise else "total"
    parts = ["result"] if product.config.chunks == 1 else ["first_half", "second_half"]
    source.let(", ".join(parts), summed if len(parts) == 1 else f"halves({summed})")
    width = length(product.columns) // len(parts)
    if product.output.means == Means.ENGINE:
        *outer, inner = coordinates(source, product.output, batch + rows + columns)
        for number, part in enumerate(parts):
            place = ", ".join([*outer, f"{inner} + {number * width:d}"])
            source.line(f"output.store([{place}], {part}.to(output.dtype).reshape({stored_block(product)}))")
        return
    name = "output"
    if product.config.splits > 1:
        name = source.let("partial", f"output + {scaled('split', product.output.view.elements)}")
    rows = lanes(source, name, rows, False)
    for number, part in enumerate(parts):
        address = Address(source, name, product.output.view)
        lane = f"tl.arange({number * width:d}, {(number + 1) * width:d})"
        address.add(batch + rows + lanes(source, name, columns, True, lane))
        address.store(source.let(part, f"{part}.to(output.dtype.element_ty)"))


def stored_block(product: Product) -> list[int]:
    *outer, inner = (block for _, block in product.output.box)
    return [*outer, inner // product.config.chunks]


def _places(source: Source, product: Product, tile: str) -> tuple[str, str, str]:
    """A tile's position in the batch, down the rows and across the columns."""
    down, across = count(product.rows), count(product.columns)
    group = min(product.config.group, down)
    area = down * across
    batch = source.let(f"{tile}_batch", scalar_digit(tile, area, product.batch.count, product.tiles))
    within = source.let(f"{tile}_within", scalar_digit(tile, 1, area, product.tiles))
    band = source.let(f"{tile}_band", scalar_digit(within, group * across, cdiv(down, group), area))
    rest = source.let(f"{tile}_rest", f"{within} - {band} * {group * across:d}")

    def place_in_band(height: int) -> tuple[str, str]:
        return scalar_digit(rest, 1, height, height * across), scalar_digit(rest, height, across, height * across)

    row, column = place_in_band(group)
    if down % group:
        last_row, last_column = place_in_band(down % group)
        is_full = f"{band} < {down // group:d}"
        row = f"tl.where({is_full}, {row}, {last_row})"
        column = f"tl.where({is_full}, {column}, {last_column})" if across > 1 else column
    return batch, source.let(f"{tile}_row", f"{band} * {group:d} + {row}"), source.let(f"{tile}_column", column)


def _position(source: Source, name: str, below: int, base: int, whole: int) -> str:
    return source.let(f"tile_{name}", scalar_digit("tile", below, base, whole))


def _is_wide(extents: Extents, views: Sequence[View], spans: Sequence[Span], splits: int) -> bool:
    """The last view is the output. An offset may wrap around where it is masked, but an index that is tested not."""
    axes = [axis for view in views for axis in view.axes]
    largest = [view.last_offset for view in views] + [span.extent for span in spans] + [splits * views[-1].elements]
    largest += [axis.size + axis.reach(extents) for axis in axes if len(axis.mentions) > 1]
    largest += [lookup.stride * extents[lookup.letter] for axis in axes for lookup in axis.lookups]
    return max(largest) >= _NARROW


def _kernel(name: str, tensors: Sequence[str], views: Sequence[View], source: Source) -> Kernel:
    tables = sorted({lookup.table for view in views for axis in view.axes for lookup in axis.lookups})
    parameters = ", ".join([*tensors, *(f"table{number:d}" for number in tables)])
    body = "".join(f"    {line}\n" for line in source.lines)
    return Kernel(name, f"{_PREAMBLE}def {name}({parameters}):\n{body}", tuple(tables))
