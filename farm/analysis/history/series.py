"""Puts the runs in order, and each case's rows in the order of the runs."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from farm.analysis.history.absences import with_absences
from farm.analysis.history.observations import Observations, Role, Run
from farm.analysis.regression.kernels import Kernels
from farm.records import RETRIED
from farm.results.columns import Row

Log = Mapping[str, str]  # commits' subjects by full hash, parents before their children


@dataclass(frozen=True, eq=False)
class Series:
    """One case on one GPU model. The arrays have an entry for each run that measured it, oldest first.

    If the runs since then lack or skip it, the first and the last of those have an entry too.
    """

    case: Row  # the columns in `observations.CASE`
    runs: NDArray[np.int32]  # places in `History.runs`
    us: NDArray[np.float64]  # NaN where it has no time
    failed: NDArray[np.bool_]
    checked: NDArray[np.float64]  # 1 or 0; NaN where it failed, or the file does not say
    _points: NDArray[np.void] = field(repr=False)
    _observed: Observations = field(repr=False)

    @property
    def gpu(self) -> str:
        return self.case["gpu_name"] or "CPU"

    @property
    def timed(self) -> NDArray[np.intp]:
        """The entries that have a time."""
        return np.flatnonzero(~np.isnan(self.us))

    @property
    def measured(self) -> int:
        """How many entries come before those of the runs that lack it."""
        return len(self.runs) - self._points["role"][-2:].tolist().count(Role.LAPSE)

    def context(self, at: int) -> Row:
        """An entry's status, detail, commit, source, card, timer and versions, by column."""
        return self._observed.contexts[self._points["context"][at]]

    def kernels(self, at: int) -> Kernels:
        return self._observed.kernels[self._points["kernels"][at]]


def clean(commit: str) -> str:
    return commit.removesuffix("-dirty")


def arrange(observed: Observations, log: Log) -> tuple[list[Run], list[Series]]:
    runs = _in_order(_with_commits(observed, log), log)
    observed = with_absences(observed, runs)
    points = observed.points
    if observed.chosen is not None:
        points = points[np.isin(points["case"], observed.chosen)]
    counts = np.bincount(points["run"], minlength=len(observed.runs))
    runs = {number: run for number, run in runs.items() if counts[number]}
    places = np.zeros(len(observed.runs), np.int32)
    places[list(runs)] = range(len(runs))
    fails = np.array([context["status"] in RETRIED for context in observed.contexts], bool)
    is_ok = np.array([context["status"] == "ok" for context in observed.contexts], bool)
    # A run may be in two files, as from before and after a retry. A row counts once, and one that worked comes first.
    keys = (points["case"].astype(np.int64) * len(runs) + places[points["run"]]) * 2 + fails[points["context"]]
    ordered = np.argsort(keys, kind="stable")
    points = points[ordered[np.diff(keys[ordered] // 2, prepend=-1) > 0]]
    is_evidence = points["role"] == Role.EVIDENCE
    at, failed = places[points["run"]], fails[points["context"]] & is_evidence
    checked = np.array([context["checked"] for context in observed.contexts], float)[points["context"]]
    checked[failed | ~is_evidence] = np.nan
    us = np.where(is_ok[points["context"]] & (points["us"] > 0) & np.isfinite(points["us"]), points["us"], np.nan)
    edges = [*np.flatnonzero(np.diff(points["case"], prepend=-1)).tolist(), len(points)]
    series = [
        Series(
            observed.cases[points["case"][own.start]],
            at[own],
            us[own],
            failed[own],
            checked[own],
            points[own],
            observed,
        )
        for own in itertools.starmap(slice, itertools.pairwise(edges))
    ]
    return list(runs.values()), series


def _with_commits(observed: Observations, log: Log) -> dict[int, Run]:
    """The runs that ran or skipped a case, by number. The variant `base` is only what a run was compared with."""
    roles, commits = observed.points["role"], [None, *observed.distinct("git_commit")]
    is_dated = np.array([run.started_at is not None for run in observed.runs], bool)[observed.points["run"]]
    points = observed.points_where((roles == Role.EVIDENCE) | ((roles == Role.LAPSE) & is_dated))
    numbers = {commit: number for number, commit in enumerate(commits)}
    named = np.array([numbers[context["git_commit"] or None] for context in observed.contexts], int)[points["context"]]
    is_base = np.array([case["variant"] == "base" for case in observed.cases], bool)[points["case"]]
    pairs, counts = np.unique((points["run"] * np.int64(len(commits)) + named) * 2 + ~is_base, return_counts=True)
    runs = {}
    for pair in pairs[np.lexsort((counts, pairs % 2, pairs // 2 % len(commits) > 0))].tolist():  # the last one stays
        number, commit = pair // 2 // len(commits), commits[pair // 2 % len(commits)]
        runs[number] = replace(observed.runs[number], commit=commit, subject=log.get(clean(commit or "")))
    return runs


def _in_order(runs: dict[int, Run], log: Log) -> dict[int, Run]:
    """By commit, and within one by time. A run whose commit is not in the log follows all that ran before it."""
    is_dated = all(run.started_at for run in runs.values())
    by_time = sorted(runs, key=lambda number: (runs[number].started_at if is_dated else None, number))
    ranks, newest, keys = {commit: rank for rank, commit in enumerate(log)}, -1, {}
    for number in by_time:
        keys[number] = ranks.get(clean(runs[number].commit or ""), newest)
        newest = max(newest, keys[number])
    return {number: runs[number] for number in sorted(by_time, key=keys.__getitem__)}
