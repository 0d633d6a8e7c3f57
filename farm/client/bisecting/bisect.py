"""From two revisions to the commit between them that made a difference, into merged branches too."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from farm.analysis.regression.comparison import Change
from farm.analysis.regression.ratios import Limits
from farm.client.bisecting.search import Inconclusive, NoDifference, Search
from farm.client.bisecting.trials import Trials, short
from farm.errors import BadInput
from farm.sources import commits, git
from farm.text.words import counted


@dataclass(frozen=True)
class Culprit:
    commit: str
    subject: str
    changes: list[Change]  # the worse of it and its parent against the better
    is_all: bool  # whether it accounts for the whole difference between the ends


@dataclass(frozen=True)
class Bisection:
    trials: Trials
    limits: Limits
    better: bool  # whether the newer end is the good one
    notify: Callable[[str], None]

    def find(self, old: str, new: str, case_ids: Collection[str] = ()) -> Culprit:
        """Raises BadInput if the ends do not differ, and Inconclusive if no commit can be confirmed."""
        top = self.trials.repository()
        ends = git.commit_of(top, old), git.commit_of(top, new)
        if ends[0] == ends[1]:
            raise BadInput(f"{old} and {new} are the same commit")
        if (line := commits.line_between(top, *ends)) is None:
            fork = commits.merge_base(top, *ends)
            hint = "Name the older one first" if fork == ends[1] else fork and f"Try {short(fork)}, where they part"
            raise BadInput(f"{old} is not an ancestor of {new}. {hint or 'A shallow clone may need `git fetch`'}.")
        return self._along(top, line, self.trials.chosen(ends, case_ids) if case_ids else None)

    def _along(self, top: Path, line: list[str], cases: Collection[str] | None) -> Culprit:
        self.notify(f"Bisecting {counted(len(line) - 1, 'commit')}, from {short(line[0])} to {short(line[-1])}.")
        search = Search(self.trials, line[::-1] if self.better else line, self.limits, self.notify, self.better)
        search.compare_ends(cases)
        step = search.find()
        parent, commit = (step.bad, step.good) if self.better else (step.good, step.bad)
        for merged in (one for one in commits.parents_of(top, commit) if one != parent):
            fork = commits.merge_base(top, parent, merged)
            if fork and (branch := commits.line_between(top, fork, merged)):
                self.notify(f"{short(commit)} is a merge, so the search goes on in its branch.")
                try:
                    inner = self._along(top, branch, search.symptoms)
                except (NoDifference, Inconclusive) as problem:
                    self.notify(f"No commit of the branch is the cause by itself: {problem}")
                else:
                    return Culprit(inner.commit, inner.subject, inner.changes, inner.is_all and step.is_all)
        return Culprit(commit, commits.subject_of(top, commit), step.changes, step.is_all)
