"""Finds where a noisy sequence moves to another level and stays there, at once or little by little."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

LASTING, LASTING_AT_AN_END = 3, 2  # runs
_PENALTY = 14  # variances that a change point must explain, besides those for the number of places that it could have
_PLAUSIBLE = 12  # variances by which another place may fit worse, and still be the true one
_OUTLYING = 3  # standard deviations
_BY_CHANCE = 2e-5
_LEAP = math.log(1.05)  # noise leaves smaller gaps in a short sequence too often
_RECENT = 10  # runs


@dataclass(frozen=True)
class Shift:
    before: int  # the last entry at the old level
    after: int  # the first at the new one
    old: float
    new: float  # of a creep: without the steps that lie within it
    is_gradual: bool
    plausible: range  # the values that `after` could have, given the noise


def shifts_in(values: Numbers, least: float, usual_noise: float) -> list[Shift]:
    """Those of `least` or more. `usual_noise` stands in for what a short sequence cannot show of its own."""
    found = _shifts_in(values, least, usual_noise)
    last_rise = max((shift.after for shift in found if shift.new > shift.old), default=0)
    return found + _standing_rise(values, last_rise, least, usual_noise)


def _standing_rise(values: Numbers, last_rise: int, least: float, usual_noise: float) -> list[Shift]:
    """A rise that showed when it was new still counts while no entry comes back, however the later ones vary."""
    floors = np.minimum.accumulate(values[::-1])[::-1]
    starts = np.arange(max(last_rise + 1, LASTING_AT_AN_END), len(values) - LASTING_AT_AN_END)
    for start in starts[floors[starts] > values[starts - 1]].tolist():
        earlier = np.sort(values[max(start - _RECENT, 0) : start])
        if floors[start] - earlier[-2] < least / 2:  # the highest may be an outlier
            continue
        for end in range(start + LASTING_AT_AN_END, min(start + _RECENT, len(values))):
            for shift in _shifts_in(values[:end], least, usual_noise):
                if shift.before >= last_rise and shift.old < shift.new < 2 * floors[shift.after] - shift.old:
                    return [replace(shift, new=max(shift.new, median(values[shift.after :].tolist())))]
    return []


def _shifts_in(values: Numbers, least: float, usual_noise: float) -> list[Shift]:
    if len(values) < 2 * LASTING_AT_AN_END:
        return []
    smooth = _running_median(values)
    if np.ptp(smooth) < least * 0.75:
        return []
    noise = _noise(values, least, usual_noise)
    cleaned = np.where(abs(values - smooth) > _OUTLYING * noise, smooth, values)
    edges = _lasting(values.tolist(), _change_points(cleaned, noise))
    found = _shifts(cleaned, edges, least, noise)
    return [shift for shift in found if abs(shift.new - shift.old) >= least]


def _running_median(values: Numbers) -> Numbers:
    """Of five, which keeps a step where it is and drops one or two outliers."""
    padded = np.concatenate([values[2:0:-1], values, values[-2:-4:-1]])
    return np.sort(np.lib.stride_tricks.sliding_window_view(padded, 5))[:, 2]


def _noise(values: Numbers, least: float, usual: float) -> float:
    """A standard deviation, from the differences between neighbours but for the few that steps and outliers make."""
    jumps = abs(np.diff(values))
    # Noise is taken back. In a short sequence, the leaps of a climb would otherwise be most of the differences.
    leaps = np.maximum(_gaps(values), _gaps(-values)) >= max(least, _LEAP)
    count, jumps = len(jumps), np.sort(jumps[~leaps] if leaps.sum() > 1 else jumps)
    if not len(jumps):
        return max(usual * 2 / math.sqrt(count), least / 20, 1e-4)
    ordinary = jumps[jumps <= max(6 * jumps[(len(jumps) - 1) // 2], least)]
    own = math.sqrt(ordinary @ ordinary / len(ordinary) / 2) * (1 + 3 / len(ordinary))  # few may be small by luck
    return max(math.hypot(own, usual * 2 / math.sqrt(count)), least / 20, 1e-4)


def _gaps(values: Numbers) -> Numbers:
    """Between each two neighbours, how far all later entries lie above all earlier ones."""
    return np.minimum.accumulate(values[::-1])[-2::-1] - np.maximum.accumulate(values[:-1])


def _change_points(values: Numbers, noise: float) -> list[int]:
    """The edges of the segments, by PELT with a least-squares cost."""
    import ruptures  # takes over a second, which a history without changes is spared

    search = ruptures.KernelCPD("linear", min_size=LASTING_AT_AN_END).fit((values - values[0]) / noise)
    return [0, *map(int, search.predict(pen=_PENALTY + 2 * math.log(len(values))))]


def _lasting(values: list[float], edges: list[int]) -> list[int]:
    """Joins neighbouring segments, the most alike first, until each differs lastingly from the next."""
    while True:
        segments = [values[start:end] for start, end in itertools.pairwise(edges)]
        levels, last, doubtful = list(map(median, segments)), len(segments) - 1, []
        for left, right in itertools.pairwise(range(len(segments))):
            middle, sign = (levels[left] + levels[right]) / 2, math.copysign(1, levels[right] - levels[left])
            old, new = ([(value - middle) * sign > 0 for value in segments[side]] for side in (left, right))
            if not (_lasts(new, old, True, right == last) and _lasts(old, new, False, left == 0)):
                doubtful.append((abs(levels[right] - levels[left]), right))
        if not doubtful:
            return edges
        del edges[min(doubtful)[1]]


def _lasts(own: list[bool], other: list[bool], side: bool, is_at_an_end: bool) -> bool:
    """Whether enough of a segment is on its side of the middle: more than its neighbour's outliers would explain."""
    count = own.count(side)
    if count < LASTING and not (is_at_an_end and count == len(own)):
        return False
    rate = max(other.count(side) - 1, 0) / len(other)  # one bad night does not make a case erratic
    places = len(own) if is_at_an_end else len(other)
    return not rate or math.log(places * math.comb(len(own), count)) + count * math.log(rate) < math.log(_BY_CHANCE)


def _shifts(values: Numbers, edges: list[int], least: float, noise: float) -> Iterator[Shift]:
    """A sharp edge that is large enough is a step. With the steps taken out, the other edges may add up to a creep."""
    levels, stepped = _levels(values, edges), np.zeros(len(values))
    is_sharp = {edges[0]: False}  # by edge, of those that are no step
    for at in range(1, len(levels)):
        around, edge, rise = edges[at - 1 : at + 2], edges[at], levels[at] - levels[at - 1]
        is_sharp[edge] = _is_sharp(values, around, noise)
        if is_sharp[edge] and abs(rise) >= least:
            yield Shift(edge - 1, edge, levels[at - 1], levels[at], False, _plausible(values, around, noise))
            stepped[edge:] += rise
            del is_sharp[edge]
    rest, edges = values - stepped, [*is_sharp, len(values)]
    # A slope's ends lie beyond the levels of its outer segments, by up to as much again.
    for first, last in _swings(_levels(rest, edges), least / 2):
        if last > first + 1 or not is_sharp[edges[last]]:
            creep = _creep(rest, edges[first : last + 2], is_sharp[edges[first + 1]], is_sharp[edges[last]])
            yield replace(creep, old=creep.old + stepped[creep.before], new=creep.new + stepped[creep.before])


def _levels(values: Numbers, edges: list[int]) -> list[float]:
    return [median(values[start:end].tolist()) for start, end in itertools.pairwise(edges)]


def _is_sharp(values: Numbers, edges: list[int], noise: float) -> bool:
    """Whether a step fits the entries around the edge about as well as a straight line does, or better."""
    start, edge, end = edges
    reach = max(min(edge - start, end - edge), LASTING)
    left, right = values[max(start, edge - reach) : edge], values[edge : min(end, edge + reach)]
    both = np.concatenate([left, right])
    places = np.arange(len(both)) - (len(both) - 1) / 2
    by_step = (left.sum() / len(left) - right.sum() / len(right)) ** 2 * len(left) * len(right) / len(both)
    return bool(by_step + noise**2 >= (places @ both) ** 2 / (places @ places))


def _plausible(values: Numbers, edges: list[int], noise: float) -> range:
    start, edge, end = edges
    old, new = values[start:edge].mean(), values[edge:end].mean()
    costs = np.cumsum((values[start : end - 1] - old) ** 2 - (values[start : end - 1] - new) ** 2)
    fitting = np.flatnonzero(costs <= costs[edge - start - 1] + _PLAUSIBLE * noise**2) + start + 1
    return range(fitting[0], fitting[-1] + 1)


def _swings(levels: list[float], least: float) -> Iterator[tuple[int, int]]:
    """From each low to the next high and back, where a move of under `least` is no turn."""
    low = high = 0
    rising: bool | None = None
    for at in range(1, len(levels)):
        low, high = (at if levels[at] < levels[low] else low), (at if levels[at] > levels[high] else high)
        if rising is not True and levels[at] - levels[low] >= least:
            yield from [(high, low)] if rising is False else []
            rising, high = True, at
        elif rising is not False and levels[high] - levels[at] >= least:
            yield from [(low, high)] if rising else []
            rising, low = False, at
    if rising is not None:
        yield (low, high) if rising else (high, low)


def _creep(values: Numbers, edges: list[int], starts_sharply: bool, ends_sharply: bool) -> Shift:
    """A slope reaches into its outer segments about as far as its inner ones are long."""
    inner = len(edges) - 3
    reach = (edges[-2] - edges[1]) // inner if inner else min(edges[1] - edges[0], edges[2] - edges[1])
    before = edges[1] - 1 if starts_sharply else max(edges[1] - reach, edges[0])
    after = edges[-2] if ends_sharply else min(edges[-2] + reach, edges[-1]) - 1
    few = max(LASTING, reach // 4)
    old = values[edges[0] : min(max(before + 1, edges[0] + few), edges[1])]
    new = values[max(min(after, edges[-1] - few), edges[-2]) : edges[-1]]
    return Shift(before, after, median(old.tolist()), median(new.tolist()), True, range(before + 1, after + 1))
