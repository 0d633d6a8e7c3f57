"""Joins the changes of cases that moved together."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from farm.analysis.history.changes import KINDS, Change, Kind


@dataclass(frozen=True)
class Event:
    """Changes of one kind, on one GPU model, at one place."""

    changes: list[Change]  # the largest first

    @cached_property
    def lead(self) -> Change:
        """Its runs and commits are the event's: the largest of the changes that lie where most do."""
        if self.changes[0].is_gradual:
            return self.changes[0]
        counts = Counter((change.before_run, change.after_run) for change in self.changes)
        return max(
            self.changes, key=lambda one: (counts[one.before_run, one.after_run], one.before_run - one.after_run)
        )

    @property
    def kind(self) -> Kind:
        return self.lead.kind

    @property
    def gpu(self) -> str:
        return self.lead.series.gpu

    @property
    def ratio(self) -> float | None:
        """The geometric mean."""
        logs = [math.log(change.ratio) for change in self.changes if change.ratio]
        return math.exp(math.fsum(logs) / len(logs)) if logs else None

    def surroundings(self) -> list[str]:
        """What else changed there, with what concerns the most cases first."""
        counts = Counter(words for change in self.changes for words in change.surroundings())
        # Among many cases on many cards, a few change cards by chance.
        return [
            words
            for words, count in counts.most_common()
            if not words.startswith("card") or count > len(self.changes) / 10
        ]


def events_of(changes: Iterable[Change]) -> list[Event]:
    """The worst first: by kind, then by the largest change."""
    alike: dict[tuple[str, str, bool], list[Change]] = defaultdict(list)
    for change in changes:
        alike[change.series.gpu, change.kind, change.is_gradual].append(change)
    events = [Event(sorted(some, key=_size, reverse=True)) for every in alike.values() for some in _together(every)]
    return sorted(events, key=lambda one: (KINDS.index(one.kind), -_size(one.changes[0]), -len(one.changes)))


def _size(change: Change) -> float:
    return abs(math.log(change.ratio or 1))


def _together(changes: list[Change]) -> Iterator[list[Change]]:
    """Takes the run at which the most changes could have appeared, again and again, until none is left."""
    plausible = np.array([change.series.runs[[change.places[0], change.places[-1]]] for change in changes]) + 1
    likeliest = np.array([(change.before_run, change.after_run) for change in changes]) + 1
    left, length = np.ones(len(changes), bool), plausible.max() + 1

    def votes(spans: np.ndarray) -> np.ndarray:
        return np.cumsum(np.bincount(spans[left, 0], minlength=length) - np.bincount(spans[left, 1], minlength=length))

    while left.any():
        run = int(np.argmax(votes(plausible) + votes(likeliest) / (len(changes) + 1)))
        members = left & (plausible[:, 0] <= run) & (run < plausible[:, 1])
        left &= ~members
        yield [_moved(changes[index], run) for index in np.flatnonzero(members)]


def _moved(change: Change, run: int) -> Change:
    """A noisy case's step is placed where the others show it to be."""
    if change.is_gradual:
        return change
    at = bisect.bisect_left(change.places, run, key=lambda entry: change.series.runs[entry])
    return replace(change, before=change.places[at - 1], after=change.places[at])
