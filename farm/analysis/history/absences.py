"""Finds the cases that their matrix's latest runs lack or skip."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from farm.analysis.history.observations import Observations, Role, Run

ABSENT = "absent"  # in place of a status

_ALIKE = ("benchmark", "provider", "mode", "variant", "gpu_model", "params")  # a search has other configs each night


def with_absences(observed: Observations, runs: Mapping[int, Run]) -> Observations:
    """Only the evidence, and a point for the first and the last of the runs that have lacked a case since its last.

    `runs` is by number, oldest first.
    """
    evidence = observed.points_where(observed.points["role"] == Role.EVIDENCE)
    if not len(evidence):
        return replace(observed, points=evidence)
    contexts, added = list(observed.contexts), []
    blanks = dict(zip(runs, range(len(contexts), len(contexts) + len(runs)), strict=True))
    contexts += [dict.fromkeys(contexts[0]) | {"status": ABSENT, "git_commit": run.commit} for run in runs.values()]
    for case, lapses in _Attendance(observed, runs).lapses():
        for run, context in (lapses[0], lapses[-1])[: len(lapses)]:
            added.append((case, run, blanks[run] if context is None else context, 0, np.nan, Role.LAPSE))
    points = np.concatenate([evidence, np.array(added, evidence.dtype)]) if added else evidence
    return replace(observed, points=points, contexts=contexts)


class _Attendance:
    """Which runs should have a case, and which have it. Runs are known by their places."""

    def __init__(self, observed: Observations, runs: Mapping[int, Run]) -> None:
        self._numbers, cases = list(runs), observed.cases
        places = np.full(len(observed.runs), -1, np.int32)
        places[self._numbers] = range(len(runs))
        self._points, self._at = observed.points, places[observed.points["run"]]
        self._matrices = _numbered((run.name, run.overrides) for run in runs.values())
        self._gpus = _numbered(case["gpu_name"] for case in cases)
        self._lacks_gpu = [case["gpu_name"] is None for case in cases]
        self._alike = _numbered(tuple(case[name] for name in _ALIKE) for case in cases)
        self._has_gpu = self._by_run(self._gpus)
        self._has_benchmark = self._by_run(_numbered((case["benchmark"], case["variant"]) for case in cases))

    def lapses(self) -> Iterator[tuple[int, list[tuple[int, int | None]]]]:
        """Each such case, with the runs' numbers, and the context of its row in those that have one."""
        is_evidence = self._points["role"] == Role.EVIDENCE
        lasts = np.full(len(self._alike), -1, np.int32)
        np.maximum.at(lasts, self._points["case"][is_evidence], self._at[is_evidence])
        # What ran only once cannot go missing, and a search leaves a great many such configs.
        counts = np.bincount(self._points["case"][is_evidence], minlength=len(lasts))
        ended = np.flatnonzero((counts > 1) & (lasts < len(self._numbers) - 1))
        keys = self._alike[self._points["case"]]
        rows = np.flatnonzero(np.isin(keys, self._alike[ended]) & (self._at >= 0))
        rows = rows[np.argsort(keys[rows], kind="stable")]
        starts, ends = np.searchsorted(keys[rows], [self._alike[ended], self._alike[ended] + 1])
        for case, start, end in zip(ended.tolist(), starts, ends, strict=True):
            if found := self._since(case, int(lasts[case]), rows[start:end]):
                yield case, found

    def _since(self, case: int, last: int, rows: NDArray[np.intp]) -> list[tuple[int, int | None]]:
        points, at = self._points[rows], self._at[rows]
        # A folder may hold several matrices, even of one name, and runs on several GPU models.
        is_due = np.isin(self._matrices, self._matrices[at[points["case"] == case]])
        is_due &= self._has_gpu[:, self._gpus[case]] & self._has_benchmark[:, self._has_benchmark[last]].any(axis=1)
        is_due[: last + 1] = False
        if is_due[at[points["role"] == Role.EVIDENCE]].any():  # with another config, or on another card
            return []
        reasons = {}
        for (other, _, context, *_, role), place in zip(points[is_due[at]].tolist(), at[is_due[at]], strict=True):
            if role == Role.COPY:
                is_due[: place + 1] = False
            elif role == Role.LAPSE and (self._gpus[other] == self._gpus[case] or self._lacks_gpu[other]):
                reasons[place] = context
            else:
                is_due[place] = False
        return [(self._numbers[place], reasons.get(place)) for place in np.flatnonzero(is_due)]

    def _by_run(self, numbers: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Whether each run has a case with each number."""
        has = np.zeros((len(self._numbers) + 1, numbers.max() + 1), bool)
        has[self._at, numbers[self._points["case"]]] = True
        return has[:-1]  # that line took the runs that have no place


def _numbered(keys: Iterable[Hashable]) -> NDArray[np.int32]:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
