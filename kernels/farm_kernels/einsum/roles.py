"""Gives each letter its role in a product of batch × rows × columns × depth."""

from dataclasses import dataclass

from farm_kernels.einsum.views import Extents, View

_SHORTEST_STEP = 16  # of the tensor cores


@dataclass(frozen=True)
class Roles:
    """Within each, the last letter changes fastest."""

    batch: tuple[str, ...]
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    outer: tuple[str, ...]  # summed, one value at a step
    inner: tuple[str, ...]  # summed, a tile's depth at a step
    taps: tuple[str, ...]  # as `outer`, but innermost in the loop, since their steps read nearly the same memory
    is_pointwise: bool  # both operands have the rows, and there are no columns, so tensor cores have nothing to share


def should_swap(a: View, b: View, output: View) -> bool:
    """The operand that has the output's contiguous letter goes on the right, so that tiles are stored by rows."""
    for letter in reversed(output.mentions):
        if (letter in a.mentions) != (letter in b.mentions):
            return letter in a.mentions
    return False


def assign_roles(left: View, right: View, output: View, extents: Extents) -> Roles:
    kept = output.mentions
    rows = [letter for letter in kept if letter in left.mentions and letter not in right.mentions]
    columns = [letter for letter in kept if letter in right.mentions and letter not in left.mentions]
    batch = [letter for letter in kept if letter not in rows + columns]
    rows.sort(key=lambda letter: left.stride_of(letter) == 1)  # their order matters only to loading
    is_pointwise = not rows and not columns
    if is_pointwise:
        batch, rows = [], batch

    summed = [letter for letter in extents if letter not in kept]
    summed.sort(key=lambda letter: -max(left.stride_of(letter), right.stride_of(letter)))

    def merit(letter: str) -> tuple[int, int]:
        axes = [view.own_axis(letter, extents) for view in (left, right)]
        return sum(axis is not None and axis.stride == 1 for axis in axes), extents[letter]

    long = [letter for letter in summed if extents[letter] >= _SHORTEST_STEP]
    inner = [max(long, key=merit)] if long else summed
    added = {letter for axis in left.axes + right.axes if len(axis.mentions) > 1 for letter in axis.mentions}
    outer = [letter for letter in summed if letter not in inner and letter not in added]
    taps = [letter for letter in summed if letter not in inner and letter in added]
    return Roles(tuple(batch), tuple(rows), tuple(columns), tuple(outer), tuple(inner), tuple(taps), is_pointwise)
