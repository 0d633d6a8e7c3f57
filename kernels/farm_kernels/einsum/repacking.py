"""Plans a copy of an operand into a layout that the product can load 16 bytes at a time.

A convolution's rows start anywhere, so they can be neither vectorised nor pipelined. With a summed letter innermost,
every tap starts on a vector. The copy has as many elements as the operand, padding aside.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from farm_kernels.einsum import configs
from farm_kernels.einsum.tiles import VECTOR_BYTES, Access, Means, Span, can_realign, span_of
from farm_kernels.einsum.views import Axis, Extents, View, merge_letters
from farm_kernels.launching import cdiv, dense_strides


@dataclass(frozen=True)
class Repack:
    extents: Extents
    source: Access  # of a [rows, columns] tile
    target: View
    batch: Span
    rows: Span
    columns: Span  # the target's contiguous letter

    @property
    def programs(self) -> int:
        return self.batch.count * self.rows.count * self.columns.count


def plan_repack(
    view: View, directions: Sequence[Sequence[str]], extents: Extents, itemsize: int
) -> tuple[Repack, View] | None:
    """The copy and the view of its result, contiguous along one of `directions`. None if no layout would help."""
    letters = sorted(dict.fromkeys(view.mentions), key=lambda letter: -view.stride_of(letter))
    has_lookups = any(axis.lookups for axis in view.axes)
    if has_lookups and math.prod(extents[letter] for letter in letters) <= view.elements:
        # The look-ups are done on the way, which leaves a plain operand.
        source, source_extents = view, {letter: extents[letter] for letter in letters}
        axes = {letter: Axis((letter,), extents[letter], view.stride_of(letter)) for letter in letters}
    else:
        axes = {str(number): axis for number, axis in enumerate(view.axes)}
        source = replace(view, axes=tuple(Axis((name,), axis.size, axis.stride) for name, axis in axes.items()))
        source_extents = {name: axis.size for name, axis in axes.items()}

    vector = VECTOR_BYTES // itemsize
    unpacked = View(tuple(axes.values()))
    suitable = [
        axis
        for direction in directions
        if direction and (axis := unpacked.own_axis(direction[-1], extents))
        if axis.size % vector == 0 or (len(direction) == 1 and axis.size > vector)
    ]
    if not suitable:
        return None
    inner_axis = min(suitable, key=lambda axis: axis.stride != 1)  # spares a transposition
    inner = next(name for name, axis in axes.items() if axis is inner_axis)
    names = [*(name for name in axes if name != inner), inner]
    sizes = [*(axes[name].size for name in names[:-1]), cdiv(inner_axis.size, vector) * vector]
    layout = list(zip(names, sizes, dense_strides(sizes), strict=True))
    target = View(tuple(Axis((name,), size, stride) for name, size, stride in layout))
    packed = View(tuple(replace(axes[name], size=size, stride=stride) for name, size, stride in layout))
    return _tiled(source_extents, source, target, itemsize), packed


def _tiled(extents: Extents, source: View, target: View, itemsize: int) -> Repack:
    extents, (source, target) = merge_letters(extents, [source, target])
    *others, inner = target.mentions
    is_transposed = bool(others) and 0 < source.stride_of(others[-1]) < source.stride_of(inner)
    rows, columns = configs.repack_tile(extents[inner], is_transposed, any(axis.lookups for axis in source.axes))
    # Within one letter the compiler can see that memory is contiguous.
    batch = others[:-1] if is_transposed and extents[others[-1]] >= 4 * rows else []
    spans = span_of(batch, extents), span_of(others[len(batch) :], extents, rows), span_of([inner], extents, columns)
    realigns = not is_transposed and can_realign(source, [inner], extents, itemsize)
    return Repack(
        extents, Access(source, Means.REALIGNED if realigns else Means.POINTERS, is_transposed), target, *spans
    )
