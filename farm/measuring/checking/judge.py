"""Judges the results of one provider's calls, and sees to it that no call finds the last one's answer."""

import threading

import torch

from farm.api import Provider
from farm.measuring.checking import fused, storages
from farm.measuring.checking.call import Call
from farm.measuring.checking.draws import Draw
from farm.measuring.checking.outcome import Outcome
from farm.measuring.checking.truths import Truths
from farm.measuring.compat.torch_internals import is_sole_owner
from farm.measuring.protocol import Failure


class Judge:
    def __init__(self, call: Call, provider: Provider, truths: Truths, is_reference: bool, owns_memory: bool) -> None:
        self.truths, self.is_reference = truths, is_reference
        self.rel_error: float | None = None
        self.keeps_memory = False  # from one call to the next
        self.failed_on_derived = False  # a draw that may break the inputs' rules
        self.count = self.in_a_row = self.most_in_a_row = 0  # of judged calls
        self._call, self._tolerance, self._has_finish = call, provider.tolerance, provider.finish is not None
        # What a provider keeps and returns may be a constant table, which `finish` may hide.
        self._poisons_kept_memory = owns_memory and not (
            self._has_finish or truths.has_constant_tensor(provider.tolerance)
        )
        self._right_digests: set[object] = set()
        self._last_run = 0

    def is_known(self) -> bool:
        """Whether the last result is, to the bit, one that was right on the first draw. It then counts as judged."""
        if is_known := bool(self._right_digests) and self._digest() in self._right_digests:
            self._count()
        return is_known

    def judge_first_draw(self, outcome: Outcome) -> None:
        """The card must be idle."""
        digest = self._digest()
        self.judge(outcome, self.truths.first)
        if digest is None:
            return
        if threading.active_count() == 1 or digest == self._digest():
            self._right_digests.add(digest)
        elif not self._has_finish:
            raise Failure("wrong", "its result goes on changing after the call has returned and the card is idle")

    def judge(self, outcome: Outcome, draw: Draw) -> None:
        try:
            error = self._error(outcome, draw)
        except Failure:
            if not draw.may_break_rules or self._passes_for_first_draw(outcome):
                raise
            error, self.failed_on_derived = None, True  # such inputs only show a stale answer
        self.rel_error = max((one for one in (self.rel_error, error) if one is not None), default=None)
        self._count()

    def drop_result(self) -> None:
        """Fills it with NaN first, since the next call may get the same memory."""
        results = [] if self.is_reference else [one.data for one in self._call.raw_answer() if self._is_own(one)]
        self._call.drop_result()
        for result in results:
            is_kept = not is_sole_owner(result)
            self.keeps_memory |= is_kept
            if self._poisons_kept_memory or not is_kept:
                storages.writable(result).fill_(255 if result.itemsize == 1 else -1)

    def _error(self, outcome: Outcome, draw: Draw) -> float | None:
        return self.truths.by_draw[draw].judge(outcome, self._tolerance, self._call.arguments.original_inputs)

    def _passes_for_first_draw(self, outcome: Outcome) -> bool:
        try:
            self._error(outcome, self.truths.first)
        except Failure:
            return False
        return True

    def _is_own(self, leaf: object) -> bool:
        return isinstance(leaf, torch.Tensor) and storages.is_plain(leaf) and not self._call.arguments.holds(leaf)

    def _count(self) -> None:
        self.in_a_row = self.in_a_row + 1 if self._call.runs == self._last_run + 1 else 1
        self.most_in_a_row = max(self.most_in_a_row, self.in_a_row)
        self.count, self._last_run = self.count + 1, self._call.runs

    def _digest(self) -> object:
        leaves = self._call.raw_answer()
        if not self._call.has_backward:
            leaves += self._call.inputs_at(self.truths.by_draw[self.truths.first].changed_inputs).values()
        tensors = [one for one in leaves if one is not None]
        if not all(isinstance(one, torch.Tensor) and storages.is_plain(one) for one in tensors):
            return None
        sums = fused.digests(tensors)
        return sums and (*sums, *(None if one is None else storages.layout(one) for one in leaves))
