"""Pairs the cases of two sets of results."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from farm.analysis.sections import Setting
from farm.errors import BadInput
from farm.results.columns import Row, config_of
from farm.text.words import spell_case


class Match(NamedTuple):
    """Row numbers. None stands for a case that one side lacks."""

    base: int | None
    new: int | None
    clashes: Sequence[str] = ()  # of gpu, timer and cache: what forbids comparing them


def match(base: Sequence[Row], new: Sequence[Row], across: Collection[str]) -> Iterator[Match]:
    """Every row is in at least one match. Settings named in `across` may differ."""
    before, after = _by_case(base, "BASE"), _by_case(new, "NEW")
    for case in before | after:
        olds, news = before.get(case, []), after.get(case, [])
        if len(olds) == len(news) == 1:
            yield Match(olds[0], news[0], _clashes(base[olds[0]], new[news[0]], across))
        else:
            yield from _match_several({i: base[i] for i in olds}, {j: new[j] for j in news}, across)


def _by_case(rows: Sequence[Row], side: str) -> dict[tuple[str, ...], list[int]]:
    numbers: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        numbers[row["benchmark"], row["mode"], row["params"], row["provider"], config_of(row)].append(number)
    for alike in (alike for alike in numbers.values() if len(alike) > 1):
        runs: dict[Any, str] = {}
        for row in (rows[number] for number in alike):
            if runs.setdefault((row["case_id"], row["variant"], row["gpu_name"]), row["run_id"]) != row["run_id"]:
                raise BadInput(f"{side} holds {spell_case(row, ())} from several runs. Give it one run of each case.")
    return numbers


def _clashes(old: Row, new: Row, across: Collection[str]) -> Sequence[str]:
    if old["gpu_name"] == new["gpu_name"] and old["timer"] == new["timer"] and old["cache"] == new["cache"]:
        return ()
    return [name for name in Setting.of(old).clashes(Setting.of(new)) if name not in across]


def _likeness(old: Row, new: Row) -> tuple[Any, ...]:
    settings = Setting.of(old), Setting.of(new)
    return (
        -len(settings[0].clashes(settings[1])),
        old["variant"] == new["variant"],
        old["case_id"] == new["case_id"],
        old["gpu_model"] == new["gpu_model"],
        settings[0] == settings[1],
    )


def _match_several(olds: dict[int, Row], news: dict[int, Row], across: Collection[str]) -> Iterator[Match]:
    """Under several variants or settings, each row on either side takes the most like it on the other."""
    allowed = {
        (i, j): _likeness(olds[i], news[j]) for i in olds for j in news if not _clashes(olds[i], news[j], across)
    }
    pairs: dict[tuple[int, int], None] = {}
    for side, numbers in enumerate((olds, news)):
        for number in numbers:
            candidates = [pair for pair in allowed if pair[side] == number]
            if candidates and not any(pair in pairs for pair in candidates):
                pairs[max(candidates, key=allowed.__getitem__)] = None
    yield from (Match(*pair) for pair in pairs)
    spare = [j for j in news if not any(pair[1] == j for pair in pairs)]
    for i in (i for i in olds if not any(pair[0] == i for pair in pairs)):
        if spare:
            j = max(spare, key=lambda j: _likeness(olds[i], news[j]))
            spare.remove(j)
            yield Match(i, j, _clashes(olds[i], news[j], across))
        else:
            yield Match(i, None)
    yield from (Match(None, j) for j in spare)
