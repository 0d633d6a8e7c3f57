"""Follows a run, and gives each point's results once, when it has them all. No result is read twice."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field

from farm.ledger import calls, keys, runs
from farm.ledger.connection import Ledger
from farm.ledger.runs import PointResults, Progress
from farm.records import Batch, Part, RunRecord

_COUNTED_AT_ONCE = 64


@dataclass
class _Begun:
    """A batch that has results, but has not been given whole."""

    batch: Batch
    stored: int = 0  # results of any generation
    done: int = 0  # cases that have a row
    given: set[int] = field(default_factory=set)  # points
    ended: int = 0  # scripts, which have no row

    @property
    def is_done(self) -> bool:
        """For a part."""
        return self.done == len(self.batch.groups[0].cases)


class Cursor:
    """If the server does not answer, `read` raises and can be called again."""

    def __init__(self, ledger: Ledger, run: RunRecord) -> None:
        self.run, self._ledger = run, ledger
        self._open: dict[int, _Begun | None] = dict.fromkeys(range(run.batches))  # in order
        self._closed_cases = 0

    def read(self, progress: Progress) -> Iterator[PointResults]:
        """Once nothing is pending, that is all the rest, with a cancelled run's unfinished points."""
        if progress.batches > self.run.batches:
            self._refresh()
        numbers = [number for number in self._open if number < progress.batches]
        unseen = progress.done - self._closed_cases - sum(one.done for one in self._open.values() if one)
        for first in range(0, len(numbers), _COUNTED_AT_ONCE):
            if progress.pending and unseen <= 0:
                return
            some = numbers[first : first + _COUNTED_AT_ONCE]
            with self._ledger.redis() as client:
                counts = client.pipeline(transaction=False)
                for number in some:
                    counts.hlen(keys.RESULTS.format(self.run.id, number))
                stored = counts.execute()
            for number, count in zip(some, stored, strict=True):
                begun = self._open.get(number)
                if number in self._open and (not progress.pending or count != (begun.stored if begun else 0)):
                    unseen -= yield from self._read_batch(number, count, progress)

    def has_given(self, progress: Progress) -> bool:
        """Whether it has given all that the run had then."""
        return progress.batches <= min(self._open, default=self.run.batches)

    def _read_batch(self, number: int, stored: int, progress: Progress) -> Generator[PointResults, None, int]:
        """Returns how many more of its cases are done than it knew."""
        begun = self._begun(number)
        before, first = begun.done, begun.batch.groups[0]
        is_cut_short = progress.cancelled and not progress.pending
        if first.part and not self.run.suites[first.suite].is_contest:
            yield from self._read_part(number, begun, first.part, is_cut_short)
        else:
            yield from self._read_points(number, begun, is_cut_short)
        begun.stored = stored
        return begun.done - before

    def _read_part(self, number: int, begun: _Begun, part: Part, is_cut_short: bool) -> Iterator[PointResults]:
        """Gives a tuned point once all of its parts are done."""
        begun.done = len(runs.read_latest(self._ledger, self.run, number))
        if self.run.suites[begun.batch.groups[0].suite].search and (is_cut_short or begun.is_done):
            self._refresh()  # a generation is added before the last result of the one before
        parts = [one for one in self.run.batches_of_point(number, part) if one in self._open]
        # The last result is recorded with the final, so none is replaced after this.
        if is_cut_short or all((one := self._open[other]) and one.is_done for other in reversed(parts)):
            point = runs.point_of(runs.read_batches(self._ledger, self.run, parts))
            self._close(parts, len(point.results))
            yield point

    def _read_points(self, number: int, begun: _Begun, is_cut_short: bool) -> Iterator[PointResults]:
        latest, suite = runs.read_latest(self._ledger, self.run, number), self.run.suites[begun.batch.groups[0].suite]
        if suite.is_script:  # only now, so that it has every call that has a result
            self._refresh()
            begun.batch = calls.read_with_calls(self._ledger, self.run, number, begun.batch)
        points = list(begun.batch.numbered())
        if suite.is_contest or suite.is_script:  # each case comes by itself; a candidate, as it was before the final
            points = [(group, [case]) for group, cases in points for case in cases]
        ready = {
            index: (group, cases)
            for index, (group, cases) in enumerate(points)
            if index not in begun.given and (is_cut_short or all(case in latest for case, _ in cases))
        }
        wanted = {case: latest[case] for _, cases in ready.values() for case, _ in cases if case in latest}
        results = runs.read_results(self._ledger, self.run, number, wanted)
        begun.ended += sum(not runs.has_row(result) for result in results.values())
        begun.done = len(latest) - begun.ended
        for index, (group, cases) in ready.items():
            begun.given.add(index)
            if len(begun.given) == len(points):
                self._close(range(number, number + 1), begun.done)
            yield PointResults(group, [(case, results.get(at)) for at, case in cases if runs.has_row(results.get(at))])

    def _refresh(self) -> None:
        known, self.run = self.run.batches, runs.read_run(self._ledger, self.run.id)
        self._open |= dict.fromkeys(range(known, self.run.batches))

    def _begun(self, number: int) -> _Begun:
        if (begun := self._open[number]) is None:
            (batch,) = runs.read_planned(self._ledger, self.run, range(number, number + 1))
            begun = self._open[number] = _Begun(batch)
        return begun

    def _close(self, numbers: Iterable[int], cases: int) -> None:
        self._closed_cases += cases
        for number in numbers:
            del self._open[number]
