"""The truth on each draw of a group's inputs, and whether those draws can tell a kernel from a constant."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from farm.measuring import warning_texts
from farm.measuring.checking import storages
from farm.measuring.checking.draws import Draw
from farm.measuring.checking.offloading import Offloaded, offloaded
from farm.measuring.checking.reference import Habits, Reference
from farm.measuring.checking.truth import Truth
from farm.measuring.compat import torch_internals
from farm.measuring.devices import is_out_of_memory


class Truths:
    """Further draws get the reference as it is, which takes less time and memory, until a provider differs from it."""

    def __init__(self, reference: Reference, first: Draw, further: list[Draw], is_last_try: bool) -> None:
        """The first draw is left in the storages."""
        self.first, self.habits = first, Habits()
        self.by_draw: dict[Draw, Truth] = {}
        self._reference, self._refined = reference, {first}
        self._constant: dict[float | None, set[str]] = {}
        self._caches: list[str] = []  # places in the inputs, which are no part of the answer
        self._draws = [*further, first]
        self._offloaded = Offloaded()  # the truth on the draw that is apart
        for draw in self._draws:
            with self.room_for(draw):
                self._find_unless_refused(draw, is_last_try)
        self._leave_out_caches()

    @contextmanager
    def room_for(self, draw: Draw) -> Iterator[None]:
        """A draw that is apart needs storages of its own, so it takes turns on the card with the copies of the rest."""
        if not draw.is_apart:
            yield
            return
        copies = [one for other in self._draws for one in other.snapshot.copies()]
        copies += [one for other, truth in self.by_draw.items() if other is not draw for one in truth.tensors()]
        with offloaded(copies), draw.offloaded.restored():
            self._offloaded.restore()
            try:
                yield
            finally:
                self._offloaded = Offloaded(self.by_draw[draw].tensors() if draw in self.by_draw else ())

    @contextmanager
    def for_a_turn(self, draw: Draw) -> Iterator[bool]:
        """Finds the truth on a draw that few providers need, and yields whether the reference took it."""
        if draw in self.by_draw:
            yield True
            return
        try:
            self._find_unless_refused(draw, is_last_try=True)
            yield draw in self.by_draw
        finally:
            self.by_draw.pop(draw, None)
            self._refined.discard(draw)

    def is_rough(self, draw: Draw) -> bool:
        return draw not in self._refined

    def refine(self, draw: Draw) -> None:
        self._refined.add(draw)
        self._find(draw, is_last_try=True)

    def has_constant_tensor(self, tolerance: float | None) -> bool:
        return any(self.by_draw[self.first].parts[place].rule for place in self._constant_parts(tolerance))

    def why_unchecked(self, tolerance: float | None) -> str | None:
        truth = self.by_draw[self.first]
        if truth.is_all_nan:
            return warning_texts.ONLY_NAN
        if self._constant_parts(tolerance) < set(truth.parts):
            return warning_texts.LAX_COMPARE if self._has_lax_compare else None
        if tolerance and self._constant_parts(None) < set(truth.parts):
            return warning_texts.LAX_TOLERANCE
        if not any(one.rule for one in truth.parts.values()):
            return warning_texts.NO_ANSWER
        is_fixed = all(draw is self.first or draw.is_derived for draw in self.by_draw)
        return warning_texts.FIXED_INPUTS if is_fixed else warning_texts.CONSTANT_ANSWER

    @functools.cached_property
    def _has_lax_compare(self) -> bool:
        truth = self.by_draw[self.first]
        others = [one for one in self.by_draw.values() if one is not truth]
        # On copies, in case it changes them.
        inputs = functools.partial(storages.moved, self.first.args, lambda dtype: dtype)
        with self._offloaded.restored():
            return all(truth.compare_accepts(one, inputs) for one in others)

    def _leave_out_caches(self) -> None:
        """What the reference adds to an input, and is the same for every draw, is a table that it keeps for itself."""
        added = self.by_draw[self.first].added_inputs
        self._caches = [place for place in added if f"input{place}" in self._constant_parts(None)]
        self.habits.grows_inputs = len(added) > len(self._caches)
        holders = tuple(place.rpartition(".")[0] + "." for place in self._caches if not place.endswith("]"))
        self._caches += [  # such as the length that the table was made for
            place.removeprefix("input")
            for place in self._constant_parts(None)
            if place.removeprefix("input").startswith(holders) and not self.by_draw[self.first].parts[place].rule
        ]
        for truth, place in itertools.product(self.by_draw.values(), self._caches):
            truth.leave_out(place)
        self._constant.clear()

    def _find_unless_refused(self, draw: Draw, is_last_try: bool) -> None:
        try:
            return self._find(draw, is_last_try)
        except Exception as error:
            if not (draw.is_derived or draw.fallback) or self._reference.device.fault() or is_out_of_memory(error):
                raise
        if draw.fallback:
            self._find(draw.fallback, is_last_try)

    def _find(self, draw: Draw, is_last_try: bool) -> None:
        self.by_draw[draw] = self._reference.find_truth(draw.load(), self.habits, self.is_rough(draw), is_last_try)
        for place in self._caches:
            self.by_draw[draw].leave_out(place)
        if draw.is_apart:  # or torch.compile would go on with dynamic shapes
            torch_internals.reset_compiler()

    def _constant_parts(self, tolerance: float | None) -> set[str]:
        if tolerance not in self._constant:
            truth = self.by_draw[self.first]
            others = (truth.constant_parts(one, tolerance) for one in self.by_draw.values() if one is not truth)
            with self._offloaded.restored():
                self._constant[tolerance] = set(truth.parts).intersection(*others)
        return self._constant[tolerance]
