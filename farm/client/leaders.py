"""The best that a run's searches have found so far."""

from collections.abc import Iterator
from typing import Any, TypedDict

from farm.records import RunRecord, parsed
from farm.text.escaping import plain
from farm.text.words import figure, in_order, spell_point

_NEWSWORTHY = 0.99  # of the time that was last told


class BestSoFar(TypedDict):
    benchmark: str
    provider: str
    mode: str
    gpu_model: str | None
    params: dict[str, Any]
    config: dict[str, Any]
    median_us: float
    tried: int


def best_so_far(run: RunRecord) -> list[BestSoFar]:
    """As of each search's last whole generation."""
    return [
        BestSoFar(
            benchmark=run.suites[search.suite].benchmark,
            provider=leader.case.provider,
            mode=leader.case.mode,
            gpu_model=run.suites[search.suite].gpu_model,
            params={
                name: parsed(search.params)[name] for name in in_order(parsed(search.params), list(run.param_types))
            },
            config=dict(parsed(leader.case.config)),
            median_us=leader.median_us,
            tried=leader.tried,
        )
        for _, search in sorted(run.searches.items())
        for leader in search.leaders
    ]


def spell_leader(best: BestSoFar) -> str:
    found = f"{figure(best['median_us'])} µs, {spell_point(best['config'])}"
    return plain(f"{_title(best)}: the best of {best['tried']:,} so far is {found}")


def _title(best: BestSoFar) -> str:
    words = best["benchmark"], best["provider"], best["mode"], spell_point(best["params"]), best["gpu_model"]
    return " ".join(filter(None, words))


class LeaderNews:
    def __init__(self) -> None:
        self._told: dict[str, float] = {}

    def lines(self, run: RunRecord) -> Iterator[str]:
        for best in best_so_far(run):
            if (title := _title(best)) not in self._told or best["median_us"] < _NEWSWORTHY * self._told[title]:
                self._told[title] = best["median_us"]
                yield spell_leader(best)
