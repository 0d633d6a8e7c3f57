"""Each rival's colour and marker."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from farm.analysis.sections import Rival, Section

_COLOURS = ("#2563eb", "#e8790c", "#0f9d6e", "#c2379a", "#6b7280", "#0ea5c6", "#8b5cf6", "#a16207", "#65a30d")
# From the centre. Shapes tell rivals apart in print, to the colour-blind, and where the colours repeat.
_MARKERS = (
    "m-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0-6.4 0",
    "m-2.9-2.9h5.8v5.8h-5.8z",
    "m0-4l3.8 6.6h-7.6z",
    "m0-4l4 4l-4 4l-4-4z",
    "m0 4l3.8-6.6h-7.6z",
)


class Look(NamedTuple):
    number: int
    name: str
    colour: str
    marker: str


Looks = dict[Rival, Look]


def looks_by_benchmark(sections: Sequence[Section]) -> dict[str, Looks]:
    """A rival keeps its look from one benchmark to the next, unless another has it there."""
    rivals: dict[str, dict[Rival, str]] = defaultdict(dict)
    for section in sections:
        rivals[section.benchmark].update({rival: section.name_of(rival) for rival in section.rivals})
    usual: dict[Rival, int] = {}
    looks = {}
    for benchmark, present in rivals.items():
        holders = {usual[rival]: rival for rival in reversed(present) if rival in usual}
        numbers = {rival: number for number, rival in holders.items()}
        free = (number for number in itertools.count() if number not in holders)
        numbers |= {rival: next(free) for rival in present if rival not in numbers}
        usual = numbers | usual
        looks[benchmark] = {
            rival: Look(n, present[rival], _COLOURS[n % len(_COLOURS)], _MARKERS[n % len(_MARKERS)])
            for rival, n in numbers.items()
        }
    return looks
