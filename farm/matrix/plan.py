"""The cases of a run, each once and in order, and how they fall into batches."""

import math
import random
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farm.matrix.expand import Point
from farm.matrix.parameter_types import ParameterTypes
from farm.matrix.weights import Weights
from farm.records import Batch, Case, CodeHashes, Group, Part, Suite, canonical_json, case_id
from farm.routing import target_of
from farm.sources.bundle import Bundle

MAX_BATCH_CASES = 256
_CANDIDATES_IN_PART = 16
_FEWEST_PROFILED = 32  # in a batch, since each starts a process under ncu
_FEWEST_IN_GENERATION_PART = 8  # fewer would not repay making the inputs and timing the baseline
# A batch holds a share of the cases still to come, so a run ends in single groups that spread over every GPU.
_BATCHES_FOR_EACH_WORKER = 8
_WORKERS_EXPECTED = 8


@dataclass
class Plan:
    name: str
    matrix: str
    overrides: list[str]
    bundles: dict[str, Bundle] = field(default_factory=dict)
    plots: dict[str, dict[str, Any]] = field(default_factory=dict)
    suites: list[Suite] = field(default_factory=list)
    run_id: str | None = None  # if workers have been told of the run already
    cases: int = 0
    shadowed: int = 0  # cases dropped because an earlier table has them with other settings
    workers: int | None = None  # if it is known that no more will come
    reuse: Path | None = None  # a file or a folder of earlier results
    offers: dict[str, bytes] = field(default_factory=dict)  # what was found there, by its field in the ledger
    parameter_types: ParameterTypes = field(default_factory=ParameterTypes)
    code_hashes: dict[str, dict[str, CodeHashes]] = field(default_factory=dict)  # as `RunRecord` has them
    start_from: Path | None = None  # earlier results, for its searches
    _earlier: dict[tuple[int, str], str] = field(default_factory=dict)  # by point, as `Part` has it
    _groups: list[dict[str, tuple[Case, ...]]] = field(default_factory=list)  # for each suite, by parameters
    _with_baseline: set[tuple[int, str]] = field(default_factory=set)  # points whose baseline the run has already
    _weights: dict[object, float] = field(default_factory=dict)  # by a suite's identity and the parameters

    def add(self, suites: list[Suite], points: Iterable[Point], weights: Weights | None = None) -> int:
        """Adds every point to each of the suites, and returns how many points there were."""
        earlier = len(self.suites)
        self.suites += suites
        self._groups += [{} for _ in suites]
        overlaps = {
            index: [other for other in range(earlier) if identity(self.suites[other]) == identity(suite)] + [index]
            for index, suite in enumerate(suites, earlier)
        }
        count = 0
        for params, cases in points:
            count += 1
            params = weights.move(params, map(identity, suites), self._weights) if weights else params
            self.parameter_types.add(params)
            key = canonical_json(params)
            for index, overlapping in overlaps.items():
                self._add_group(index, overlapping, key, cases)
        return count

    def _add_group(self, index: int, overlapping: list[int], params: str, cases: tuple[Case, ...]) -> None:
        home = index
        for other in overlapping:
            if planned := self._groups[other].get(params):
                new = tuple(case for case in cases if case not in planned)
                if self.suites[other] == self.suites[index]:
                    home = other  # rivals named in two tables still share inputs and a baseline
                else:
                    self.shadowed += len(cases) - len(new)
                cases = new
        if cases:
            groups = self._groups[home]
            groups[params] = groups[params] + cases if params in groups else cases
            self.cases += len(cases)

    def note_code_hashes(self, benchmark: str, by_provider: dict[str, CodeHashes]) -> None:
        if by_provider:
            self.code_hashes.setdefault(benchmark, {}).update(by_provider)

    def searched_points(self) -> list[tuple[int, str, tuple[Case, ...]]]:
        """Each one's suite, parameters and first cases."""
        searching = (index for index, suite in enumerate(self.suites) if suite.search)
        return [(index, params, cases) for index in searching for params, cases in self._groups[index].items()]

    def restart(self, index: int, params: str, cases: tuple[Case, ...], earlier: str) -> None:
        """Gives a searched point other first cases, and what an earlier run found."""
        alike = (at for at, suite in enumerate(self.suites) if identity(suite) == identity(self.suites[index]))
        elsewhere = {case for at in alike if at != index for case in self._groups[at].get(params, ())}
        cases = tuple(case for case in cases if case not in elsewhere) or self._groups[index][params]
        self.cases += len(cases) - len(self._groups[index][params])
        self._groups[index][params] = cases
        self._earlier[index, params] = earlier

    def remove(self, case_ids: Container[str]) -> None:
        """Tuned cases are still timed beside a baseline that is removed."""
        for index, (suite, groups) in enumerate(zip(self.suites, self._groups, strict=True)):
            for params, cases in list(groups.items()):
                groups[params] = tuple(case for case in cases if case_id(suite, params, case) not in case_ids)
                self.cases -= len(cases) - len(groups[params])
                if not groups[params]:
                    del groups[params]
                elif any(case.provider == suite.baseline for case in cases):
                    self._with_baseline.add((index, params))

    def groups(self) -> Iterator[Group]:
        for index in range(len(self.suites)):
            yield from self._groups_of(index)

    def batches(self) -> Iterator[Batch]:
        share = 1 / (_BATCHES_FOR_EACH_WORKER * min(self.workers or _WORKERS_EXPECTED, _WORKERS_EXPECTED))
        remaining: Counter[str] = Counter()
        for suite, planned in zip(self.suites, self._groups, strict=True):
            remaining[target_of(suite.gpu_model)] += sum(map(len, planned.values()))
        for index, suite in enumerate(self.suites):
            target = target_of(suite.gpu_model)
            groups: list[Group] = []
            size, fewest = 0, _FEWEST_PROFILED if suite.measure.counters else 0
            for group in self._groups_of(index):
                is_full = size >= max(min(MAX_BATCH_CASES, remaining[target] * share), fewest)
                if groups and (group.part or groups[0].part or is_full):
                    yield Batch(groups, target)
                    remaining[target] -= size
                    groups, size = [], 0
                groups.append(group)
                size += len(group.cases)
            if groups:
                yield Batch(groups, target)
                remaining[target] -= size

    def _groups_of(self, index: int) -> Iterator[Group]:
        for params, cases in self._groups[index].items():
            weight = self._weights.get((identity(self.suites[index]), params)) if self._weights else None
            if not any(map(self.suites[index].is_candidate, cases)):
                yield Group(index, params, cases, weight=weight)
                continue
            suite = self.suites[index]
            parts = split(cases, suite, self.workers or _WORKERS_EXPECTED)
            sizes = tuple(map(len, parts))
            has_baseline = any(case.provider == suite.baseline for case in cases)
            has_baseline |= (index, params) in self._with_baseline
            place_of = {case: place for place, case in enumerate(cases)} if _is_shuffled(suite) else {}
            for at, own in enumerate(parts):
                places = tuple(place_of[case] for case in own) if place_of and len(parts) > 1 else ()
                earlier = "" if at else self._earlier.get((index, params), "")
                yield Group(index, params, own, Part(at, sizes, has_baseline, places, earlier=earlier), weight=weight)


def _is_shuffled(suite: Suite) -> bool:
    """A grid is, so that one which is cancelled is a fair sample."""
    return not (suite.is_contest or suite.search)


def split(cases: tuple[Case, ...], suite: Suite, workers: int) -> list[tuple[Case, ...]]:
    """The untuned rivals stay together in the first part, and so do the variants of one candidate in theirs."""
    candidates: dict[tuple[str, str, str], list[Case]] = {}
    for case in filter(suite.is_candidate, cases):
        candidates.setdefault((case.mode, case.provider, case.config), []).append(case)
    order = list(candidates)
    if _is_shuffled(suite) and len(order) > _CANDIDATES_IN_PART:
        modes = list(dict.fromkeys(mode for mode, *_ in order))
        random.Random(suite.measure.seed).shuffle(order)
        order.sort(key=lambda one: modes.index(one[0]))  # each mode in a part needs the reference's answer
    left, parts = deque(candidates[one] for one in order), list[tuple[Case, ...]]()
    share = max(math.ceil(len(left) / workers), _FEWEST_IN_GENERATION_PART) if suite.search else len(left)
    is_long = len(left) >= _CANDIDATES_IN_PART * workers  # so it repays timing the baseline for a single candidate
    while left:
        # A contest's candidate takes seconds, so its parts shrink towards the end, and every worker is busy until then.
        share = max(len(left) // workers, 1 if is_long and len(left) <= workers else 2) if suite.is_contest else share
        parts.append(tuple(case for _ in range(min(share, len(left), _CANDIDATES_IN_PART)) for case in left.popleft()))
    first = set(parts[0])
    return [tuple(case for case in cases if case in first or not suite.is_candidate(case)), *parts[1:]]


def identity(suite: Suite) -> tuple[str | None, ...]:
    """The part of a case's id that its suite gives."""
    return suite.benchmark, suite.gpu_model, suite.measure.timer, suite.measure.cache
