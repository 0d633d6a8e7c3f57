"""What is wrong somewhere wins nowhere, in any table and under any filter."""

import json
import re

import pytest

from farm.render.screen import Screen
from farm.render.summary import Summary
from made_up import candidate, case, farm, run_of, write


def rows_at(m, **columns):
    """B=64 and `hasty` are the fastest, and are wrong at m=4."""
    shared = {"params": {"m": m}, "noise": 0, "baseline": "torch", **columns}
    return [
        case("torch", 40.0, **shared),
        case("hasty", "wrong" if m == 4 else 25.0, **shared),
        candidate("wrong" if m == 4 else 5.0, {"B": 64}, finalist=m != 4, **shared),
        candidate(30.0, {"B": 256}, **shared),
    ]


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "a.parquet", [row for m in range(5) for row in rows_at(m, weight=1.0)])


def words(text):
    return " ".join(text.split())


def closing_table(rows):
    summary = Summary(run_of(rows), None)
    for row in rows:
        summary.add(row)
    return words("\n".join(summary.lines(Screen(100, False))))


@pytest.mark.parametrize("flags", [(), ("--where", "m < 2")])
def test_no_table_or_summary_crowns_what_is_wrong_elsewhere(file, flags):
    best = json.loads(farm("best", file, "--format", "json", *flags).stdout)
    assert {one["config"]["B"] for one in best} == {256}
    text = words(farm("show", file, *flags).stdout)
    assert "B=64 !5.00" in text and "geomean 40.0 25.0 *30.0" in text and "triton B=64 is wrong" in text
    records = json.loads(farm("show", file, "--format", "json", *flags).stdout)
    assert not any(one["best"] for one in records if one["config"] == {"B": 64})
    savings = {one["provider"]: one["saving"] and one["saving"] / one["total_share"] for one in records}
    assert savings == {"torch": None, "hasty": None, "triton": pytest.approx(0.25)}
    farm("report", file, "-o", page := file.with_suffix(".html"), *flags)
    summary = words(re.sub("<.*?>", " ", re.search('id="summary">(.*?)</section>', page.read_text(), re.DOTALL)[1]))
    assert "triton 1.33× as fast as torch" in summary and "triton B=64 is wrong" in summary


def test_a_config_answers_for_every_mode_but_not_for_another_run(tmp_path):
    rows = [*rows_at(0), *rows_at(4, mode="bwd"), *rows_at(0, run_id="run2")]
    file = write(tmp_path / "a.parquet", rows)
    best = json.loads(farm("best", file, "--mode", "fwd", "--format", "json").stdout)
    assert [(one["run_id"], one["config"]["B"]) for one in best] == [("run1", 256), ("run2", 64)]


def test_the_closing_table_learns_of_a_wrong_config_from_a_later_row():
    text = closing_table([row for m in range(5) for row in rows_at(m, weight=1.0)])
    assert "0 B=64 !5.00" in text and "geomean 40.0 25.0 *30.0" in text and "triton B=64 is wrong" in text


def test_the_closing_table_leaves_out_a_point_whose_winner_it_has_dropped():
    early = [candidate(1.0 + number, {"B": number}, params={"m": 0}) for number in range(60)]
    late = [candidate("wrong" if number < 59 else 7.0, {"B": number}, params={"m": 1}) for number in range(60)]
    assert "60 more rows are not shown" in closing_table(early + late)
    assert "0 B=59 60.0" in closing_table(late + early)
