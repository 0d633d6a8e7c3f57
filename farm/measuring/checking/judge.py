"""Judges the results of one provider's calls, and sees to it that no call finds the last one's answer."""

import threading
from collections.abc import Collection

import torch

from farm.api import Provider
from farm.measuring.checking import fused, storages
from farm.measuring.checking.call import Call
from farm.measuring.checking.deferred import Deferred, Digest, layouts_of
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
        self._right_digests: set[Digest] = set()
        self._last_run = 0

    def is_known(self) -> bool:
        """Whether the last result is, to the bit, one that was right on the first draw. It then counts as judged."""
        if is_known := bool(self._right_digests) and self._digest() in self._right_digests:
            self._count(self._call.runs)
        return is_known

    def start_deferring(self) -> Deferred | None:
        """For a provider whose answer has been the same to the bit in each call, and lies in its result alone."""
        if len(self._right_digests) != 1 or self._changed_inputs():
            return None
        return Deferred.for_results_like(next(iter(self._right_digests)))

    def defer(self, deferred: Deferred) -> bool:
        """Returns whether it could. If so, the result is dropped."""
        if can_add := deferred.can_add(self._call.raw_answer()):
            deferred.add(self._call.runs, self._let_go())
        return can_add

    def judge_deferred(self, deferred: Deferred) -> None:
        """Calls after the first whose result differs do not count. The last call's result must still be there."""
        known = deferred.count_known()
        for run in deferred.runs[:known]:
            self._count(run)
        if known == len(deferred.runs):
            return
        last = *answer, given = self._call.result
        if saved := deferred.with_saved_values(answer, self._call.raw_answer()):
            self._call.replayed((*saved, given))
            self.judge_first_draw(self._call.outcome())
            self._call.replayed(last)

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
        self._count(self._call.runs)

    def drop_result(self) -> None:
        """Fills it with NaN first, since the next call may get the same memory."""
        for result, poisons in self._let_go():
            if poisons:
                storages.writable(result).fill_(255 if result.itemsize == 1 else -1)

    def _let_go(self) -> list[tuple[torch.Tensor, bool]]:
        """Drops the result. Returns its plain tensors, each with whether it may be overwritten."""
        results = [
            one.data for one in self._call.raw_answer() if isinstance(one, torch.Tensor) and storages.is_plain(one)
        ]
        self._call.drop_result()
        return [(one, self._may_poison(one)) for one in results]

    def _may_poison(self, result: torch.Tensor) -> bool:
        if self.is_reference or self._call.arguments.holds(result):
            return False
        is_kept = not is_sole_owner(result)
        self.keeps_memory |= is_kept
        return self._poisons_kept_memory or not is_kept

    def _error(self, outcome: Outcome, draw: Draw) -> float | None:
        return self.truths.by_draw[draw].judge(outcome, self._tolerance, self._call.arguments.original_inputs)

    def _passes_for_first_draw(self, outcome: Outcome) -> bool:
        try:
            self._error(outcome, self.truths.first)
        except Failure:
            return False
        return True

    def _count(self, run: int) -> None:
        self.in_a_row = self.in_a_row + 1 if run == self._last_run + 1 else 1
        self.most_in_a_row = max(self.most_in_a_row, self.in_a_row)
        self.count, self._last_run = self.count + 1, run

    def _changed_inputs(self) -> Collection[str]:
        """That are part of a timed call's answer."""
        return () if self._call.has_backward else self.truths.by_draw[self.truths.first].changed_inputs

    def _digest(self) -> Digest | None:
        leaves = [*self._call.raw_answer(), *self._call.inputs_at(self._changed_inputs()).values()]
        if (layouts := layouts_of(leaves)) is None:
            return None
        sums = fused.digests([one for one in leaves if one is not None])
        return Digest(tuple(sums), layouts) if sums else None
