"""A search's generations in the ledger. Each is added once, and has no case that the run has already."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from farm.ledger import growth, runs
from farm.ledger.connection import Ledger
from farm.matrix.plan import identity, split
from farm.records import Batch, Case, Group, Leader, Part, RunRecord, SearchState
from farm.routing import target_of


class Searches:
    """Of one run. It remembers what is planned, so that it reads each batch once."""

    def __init__(self, ledger: Ledger, run_id: str) -> None:
        self.starts: dict[int, Group] = {}  # the first part of each search, by its batch
        self._ledger, self._run_id = ledger, run_id
        self._cases: dict[Hashable, set[Case]] = defaultdict(set)
        self._batches_read = 0

    def catch_up(self) -> RunRecord:
        run = runs.read_as_planned(self._ledger, self._run_id)
        for batch in runs.read_planned(self._ledger, run, range(self._batches_read, run.batches)):
            for group in (group for group in batch.groups if group.part):
                self.cases_at(run, group).update(group.cases)
                if run.suites[group.suite].search and group.part and not group.part.index and group.part.search is None:
                    self.starts[self._batches_read] = group
            self._batches_read += 1
        return run

    def cases_at(self, run: RunRecord, group: Group) -> set[Case]:
        """From whichever table."""
        return self._cases[identity(run.suites[group.suite]), group.params]

    def add_generation(
        self, run: RunRecord, start: int, cases: Sequence[Case], leaders: Sequence[Leader], workers: int
    ) -> bool:
        """Returns False, having added nothing, if the run has grown since `catch_up` gave it."""
        first = self.starts[start]
        assert first.part
        suite = run.suites[first.suite]
        parts = split(tuple(cases), suite, workers)
        sizes = tuple(map(len, parts))
        earlier = run.searches[start].generations if start in run.searches else ((start, len(first.part.sizes)),)
        state = SearchState(first.suite, first.params, (*earlier, (run.batches, len(parts))), tuple(leaders))
        groups = (
            replace(first, cases=own, part=Part(index, sizes, first.part.has_baseline, search=start))
            for index, own in enumerate(parts)
        )
        batches = [Batch([group], target_of(suite.gpu_model)) for group in groups]
        return growth.append(self._ledger, replace(run, searches=run.searches | {start: state}), batches)
