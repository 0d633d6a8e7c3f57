"""`--from`: a search starts with an earlier run's best configs, and its model learns from that run's other rows."""

import random
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import msgspec

from farm import routing
from farm.analysis.tuning import is_candidate, is_timed, merit
from farm.analysis.wrong import WrongAnswers
from farm.matrix.plan import Plan
from farm.matrix.spaces import space_of
from farm.records import Case, Suite, parsed
from farm.results.columns import Row
from farm.results.reading import each_file, rows_of
from farm.search.evidence import Earlier, Times
from farm.tuning.shapes import distance

_COLUMNS = ("run_id", "benchmark", "provider", "mode", "variant", "params", "gpu_name", "gpu_model", "config")
_OUTCOME = ("status", "checked", "finalist", "median_us")
_BEST_KEPT, _OTHERS_KEPT = 100, 400  # of a shape's rows, since they travel with the run

_Contests = dict[tuple[str, str, str], dict[tuple[str, str, str], list[Row]]]  # by provider, then by run, shape and GPU


def start_from(plan: Plan, place: Path, notify: Callable[[str], None]) -> None:
    contests, is_used = _contests_in(place), False
    for index, params, cases in plan.searched_points():
        suite, earlier = plan.suites[index], Earlier()
        for provider, mode in dict.fromkeys((case.provider, case.mode) for case in cases if case.is_tuned):
            if rows := _nearest(contests.get((suite.benchmark, provider, mode), {}), suite, params):
                earlier.setdefault(provider, {})[mode] = _times(rows)
                cases = _with_winners(cases, suite, params, provider, mode, rows)
        if earlier:
            plan.restart(index, params, cases, msgspec.json.encode(earlier).decode())
            is_used = True
    if not is_used:
        notify(f"{place} has no tuned rows of these benchmarks, providers and modes, so the search starts afresh.")


def _contests_in(place: Path) -> _Contests:
    contests: _Contests = defaultdict(lambda: defaultdict(list))
    for file in each_file([place], [*_COLUMNS, *_OUTCOME]):
        wrong = WrongAnswers([file])
        for row in filter(is_candidate, rows_of(file.table, (*_COLUMNS, *_OUTCOME))):
            row |= {"status": "wrong", "median_us": None} if wrong.bars(row, str(file.path)) else {}
            if row["status"] not in ("pending", "cancelled"):
                where = row["run_id"] or "", row["params"], row["gpu_name"]
                contests[row["benchmark"], row["provider"], row["mode"]][where].append(row)
    return contests


def _nearest(contests: dict[tuple[str, str, str], list[Row]], suite: Suite, params: str) -> list[Row]:
    """The rows of the nearest shape, the best first: on the table's GPU model if there are any, and the latest."""

    def remoteness(where: tuple[str, str, str]) -> tuple[bool, float]:
        is_on_model = not suite.gpu_model or routing.target_of(suite.gpu_model) in routing.routes_of(where[2])
        return not is_on_model, distance(parsed(params), parsed(where[1]))

    timed = sorted((where for where, rows in contests.items() if any(map(is_timed, rows))), key=str, reverse=True)
    return sorted(contests[min(timed, key=remoteness)], key=merit, reverse=True) if timed else []


def _times(rows: list[Row]) -> Times:
    others = rows[_BEST_KEPT:]
    kept = [*rows[:_BEST_KEPT], *random.Random(0).sample(others, min(len(others), _OTHERS_KEPT))]
    return {row["config"]: row["median_us"] if is_timed(row) else None for row in reversed(kept)}


def _with_winners(
    cases: tuple[Case, ...], suite: Suite, params: str, provider: str, mode: str, rows: list[Row]
) -> tuple[Case, ...]:
    """They take the place of half of the configs that were drawn."""
    assert suite.search
    space = space_of(suite.search, params, provider, mode)
    own = [case for case in cases if (case.provider, case.mode) == (provider, mode)]
    drawn = list(dict.fromkeys(case.config for case in own))
    winners = dict.fromkeys(row["config"] for row in rows if is_timed(row) and row["config"] in space)
    # From the end, where the configs of `include` are.
    configs = list(dict.fromkeys([*list(winners)[: (len(drawn) + 1) // 2], *reversed(drawn)]))[: len(drawn)]
    variants = dict.fromkeys(case.variant for case in own)
    started = (Case(provider, mode, config, variant) for config in configs for variant in variants)
    return *(case for case in cases if case not in own), *started
