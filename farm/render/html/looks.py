"""Each rival's colour and marker."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from farm.analysis.sections import Rival, Section

# Each stands out on the light theme and on the dark one.
_COLOURS = ("#3b76f0", "#e8790c", "#0f9d6e", "#d14aa8", "#7d8594", "#0ea5c6", "#8b5cf6", "#b0741a", "#65a30d")
# Shapes tell rivals apart in print, to the colour-blind, and where the colours repeat.
_MARKERS = ("circle", "square", "triangle-up", "diamond", "triangle-down")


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
        looks[benchmark] = looks_of(present, usual)
        usual = {rival: look.number for rival, look in looks[benchmark].items()} | usual
    return looks


def looks_of(names: dict[Rival, str], usual: dict[Rival, int]) -> Looks:
    """Each has its usual number, if that is free."""
    holders = {usual[rival]: rival for rival in reversed(names) if rival in usual}
    numbers = {rival: number for number, rival in holders.items()}
    free = (number for number in itertools.count() if number not in holders)
    return {rival: look_of(numbers[rival] if rival in numbers else next(free), name) for rival, name in names.items()}


def look_of(number: int, name: str) -> Look:
    return Look(number, name, _COLOURS[number % len(_COLOURS)], _MARKERS[number % len(_MARKERS)])
