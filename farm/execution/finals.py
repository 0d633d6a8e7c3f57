"""The least of many noisy times is too low, so a tuned point's best few are timed again together, and that decides."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from farm.records import Case, Measure, Part, Result, Suite

_FEWEST, _MOST = 4, 8
_CLOSE = 1.03  # of the best's time


@dataclass(frozen=True)
class Candidate:
    case: Case
    result: Result
    gpu_name: str | None
    batch: int
    number: int
    generation: int


def finalists(candidates: Sequence[Candidate], suite: Suite) -> list[Candidate]:
    """Of each tuned provider and mode, or each mode of a contest.

    A config that is among the best in one variant goes on in all of them."""
    timed = [one for one in candidates if suite.is_candidate(one.case) and one.result.status == "ok"]
    contests: dict[tuple[str, str, str], list[Candidate]] = {}
    for one in timed:
        contests.setdefault(
            ("" if suite.is_contest else one.case.provider, one.case.mode, one.case.variant), []
        ).append(one)
    chosen = {
        _entry(one)
        for contest in contests.values()
        for one in _best_few(contest)[: _FEWEST if suite.is_contest else None]
    }
    return [one for one in timed if _entry(one) in chosen]


def yardsticks(cases: Iterable[Case], suite: Suite, part: Part, with_defaults: bool) -> list[Case]:
    """What tuned cases are timed beside: the baseline, and in a final, their provider's defaults."""
    baseline = [suite.baseline] if suite.baseline and part.has_baseline else []
    wanted = (
        Case(name, case.mode, variant=case.variant)
        for case in cases
        if suite.is_candidate(case)
        for name in (*baseline, *[case.provider] * (with_defaults and case.is_tuned))
    )
    return list(dict.fromkeys(wanted))


def stricter(measure: Measure) -> Measure:
    return replace(measure, precision=measure.precision / 2, max_samples=2 * measure.max_samples)


def _entry(candidate: Candidate) -> tuple[str, str, str]:
    return candidate.case.provider, candidate.case.mode, candidate.case.config


def _best_few(contest: list[Candidate]) -> list[Candidate]:
    contest = [one for one in contest if one.result.checked] or contest
    # Times from different models can be compared only through the baseline. Without one, each model sends its own best.
    models = {one.gpu_name for one in contest}
    by_baseline = len(models) > 1 and all(one.result.baseline_us for one in contest)
    if len(models) > 1 and not by_baseline:
        return [one for model in models for one in _best_few([one for one in contest if one.gpu_name == model])]

    def score(one: Candidate) -> float:
        return statistics.median(one.result.samples_us) / ((by_baseline and one.result.baseline_us) or 1)

    ranked = sorted(contest, key=score)
    return [one for at, one in enumerate(ranked[:_MOST]) if at < _FEWEST or score(one) <= _CLOSE * score(ranked[0])]
