"""Which commits bisect tries, and what it makes of their rows."""

import math
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.analysis.bisection.narrowing import bounds, to_try
from farm.analysis.bisection.symptoms import diagnose, symptoms_in
from farm.analysis.regression.comparison import compare
from farm.client.bisecting.search import NoDifference, Search
from farm.client.comparing import Gate
from farm.results.parquet import table_of
from made_up import case, run_of

THRESHOLD = 0.02


def search(commits, culprit, broken, at_once):
    states, rounds = {0: "good", commits: "bad"}, 0
    while numbers := to_try(states, at_once):
        assert len(set(numbers)) == len(numbers) <= at_once and not set(numbers) & set(states)
        states |= {one: "skipped" if one in broken else "bad" if one >= culprit else "good" for one in numbers}
        rounds += 1
    return bounds(states), rounds


@given(st.integers(1, 200), st.integers(1, 9), st.data())
def test_the_search_ends_at_the_nearest_commits_that_run(commits, at_once, data):
    culprit = data.draw(st.integers(1, commits))
    broken = data.draw(st.sets(st.integers(0, commits), max_size=20)) - {0, commits}
    runs = set(range(commits + 1)) - broken
    nearest = max(one for one in runs if one < culprit), min(one for one in runs if one >= culprit)
    assert search(commits, culprit, broken, at_once)[0] == nearest
    assert search(commits, culprit, (), at_once)[1] <= math.ceil(math.log(commits, at_once + 1) + 1e-9)


def test_a_broken_stretch_is_not_walked_through():
    assert search(64, 60, range(20, 45), 1)[1] <= 8


def reading(us, base=100, **columns):
    rows = [case("a", base)], [case("a", us, **columns)]
    tables = [table_of(run_of(side), side) for side in rows]
    return {"a": compare(*tables, Gate(THRESHOLD).limits(of_variants=True)).changes[0]}


def state(end, *readings):
    finding = diagnose(symptoms_in([end], THRESHOLD), readings, THRESHOLD)
    return finding and finding.state


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([100.5], "good"),
        ([80], "good"),
        ([105], "bad"),  # though the bad end is far slower still
        ([102.3], None),
        ([102.3, 102.3, 101.9], "bad"),
        ([102.3, 101.9], "good"),
        (["wrong"], "skipped"),
        (["timeout"], "skipped"),
    ],
)
def test_a_commit_is_bad_past_the_threshold(times, expected):
    assert state(reading(150), *map(reading, times)) == expected


def test_a_noisy_reading_that_could_hide_the_slowdown_is_repeated():
    assert state(reading(105), reading(101, noise=0.2)) is None


def test_only_the_bad_ends_own_failure_is_bad():
    end = reading("error", detail="RuntimeError: 3 is too wide")
    assert state(end, reading("error", detail="RuntimeError: 4 is too wide")) == "bad"
    assert state(end, reading("error", detail="SyntaxError: invalid syntax")) == "skipped"
    assert state(end, reading(100)) == "good"


@pytest.mark.parametrize(
    ("us", "expected"), [(200, "bad"), (100, "good"), (50, "good"), (102.3, None), ("untimed", "good")]
)
def test_a_slow_commit_before_a_wrong_end_is_bad(us, expected):
    assert state(reading("wrong"), reading(us)) == expected


def test_a_mended_case_is_better_even_if_it_got_faster_later():
    assert diagnose(symptoms_in([reading("wrong")], THRESHOLD), [reading(200)], THRESHOLD, True).state == "good"


def test_a_search_for_the_better_speaks_of_what_got_better():
    trials = Mock(**{"measure.return_value": [Mock(**{"reading.return_value": reading(50)})]})
    trials.plan.return_value.code_of = str
    search = Search(trials, ["new", "old"], Gate(THRESHOLD).limits(of_variants=True), print, better=True)
    with pytest.raises(
        NoDifference, match=r"fixed or over 2% faster at new, compared with old\. Some are worse; leave out"
    ):
        search.compare_ends(None)


def test_code_from_the_working_tree_proves_nothing():
    assert symptoms_in([reading(150, unfrozen=["kernel.py"])], THRESHOLD) == {}
    assert state(reading(150), reading(100, unfrozen=["kernel.py"])) == "skipped"
