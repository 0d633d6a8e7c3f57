"""The cases of a run, each once and in order, and how they fall into batches."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from farm.ledger.routing import lane_of
from farm.matrix.expand import Point
from farm.records import Batch, Case, Group, Part, Suite, canonical_json
from farm.sources.bundle import Bundle

MAX_BATCH_CASES = 256
_CANDIDATES_IN_PART = 16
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
    cases: int = 0
    shadowed: int = 0  # cases dropped because an earlier table has them with other settings
    workers: int | None = None  # if it is known that no more will come
    _groups: list[dict[str, tuple[Case, ...]]] = field(default_factory=list)  # for each suite, by parameters
    _kinds: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _orders: dict[tuple[str, ...], None] = field(default_factory=dict)  # of the parameters, as the tables have them

    def add(self, suites: list[Suite], points: Iterable[Point]) -> int:
        """Adds every point to each of the suites, and returns how many points there were."""
        earlier = len(self.suites)
        self.suites += suites
        self._groups += [{} for _ in suites]
        overlaps = {
            index: [other for other in range(earlier) if _identity(self.suites[other]) == _identity(suite)] + [index]
            for index, suite in enumerate(suites, earlier)
        }
        count = 0
        for params, cases in points:
            count += 1
            self._orders[tuple(params)] = None
            for name, value in params.items():
                self._kinds[name].add(_kind(value))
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

    @property
    def param_types(self) -> dict[str, Any]:
        return {name: _column_type(self._kinds[name] - {"NoneType"}) for name in _merged(self._orders)}

    def groups(self) -> Iterator[Group]:
        for index in range(len(self.suites)):
            yield from self._groups_of(index)

    def batches(self) -> Iterator[Batch]:
        share = 1 / (_BATCHES_FOR_EACH_WORKER * min(self.workers or _WORKERS_EXPECTED, _WORKERS_EXPECTED))
        remaining: Counter[str] = Counter()
        for suite, planned in zip(self.suites, self._groups, strict=True):
            remaining[lane_of(suite.gpu_model)] += sum(map(len, planned.values()))
        for index, suite in enumerate(self.suites):
            lane = lane_of(suite.gpu_model)
            groups: list[Group] = []
            size = 0
            for group in self._groups_of(index):
                if groups and (group.part or groups[0].part or size >= min(MAX_BATCH_CASES, remaining[lane] * share)):
                    yield Batch(lane, groups)
                    remaining[lane] -= size
                    groups, size = [], 0
                groups.append(group)
                size += len(group.cases)
            if groups:
                yield Batch(lane, groups)
                remaining[lane] -= size

    def _groups_of(self, index: int) -> Iterator[Group]:
        for params, cases in self._groups[index].items():
            if not any(case.is_tuned for case in cases):
                yield Group(index, params, cases)
                continue
            parts = _split(cases)
            sizes = tuple(map(len, parts))
            has_baseline = any(case.provider == self.suites[index].baseline for case in cases)
            yield from (Group(index, params, own, Part(at, sizes, has_baseline)) for at, own in enumerate(parts))


def _merged(orders: Iterable[Sequence[str]]) -> list[str]:
    """One order that keeps each of these. Where they contradict each other, the earlier wins."""
    merged, left = [], [order for order in orders if order]
    while left:
        heads = (order[0] for order in left if not any(order[0] in other[1:] for other in left))
        merged.append(next(heads, left[0][0]))
        left = [rest for order in left if (rest := [name for name in order if name != merged[-1]])]
    return merged


def _split(cases: tuple[Case, ...]) -> list[tuple[Case, ...]]:
    """The untuned rivals stay together in the first part, and so do the variants of one candidate in theirs."""
    candidates: dict[tuple[str, str, str], list[Case]] = {}
    for case in (case for case in cases if case.is_tuned):
        candidates.setdefault((case.mode, case.provider, case.config), []).append(case)
    twins, size = list(candidates.values()), _CANDIDATES_IN_PART
    parts = [tuple(itertools.chain(*twins[first : first + size])) for first in range(0, len(twins), size)]
    first = set(parts[0])
    return [tuple(case for case in cases if case in first or not case.is_tuned), *parts[1:]]


def _identity(suite: Suite) -> tuple[str | None, ...]:
    """The part of a case's id that its suite gives."""
    return suite.benchmark, suite.gpu_model, suite.measure.timer, suite.measure.cache


def _kind(value: Any) -> str:
    if type(value) is int and abs(value) > 2**53:  # too large for a float column
        return "int64" if abs(value) < 2**63 else "huge"
    return type(value).__name__


def _column_type(kinds: set[str]) -> str:
    for name, others in (("str", ()), ("bool", ()), ("int", ("int64",)), ("float", ("int",))):
        if kinds <= {name, *others}:
            return name
    return "json"
