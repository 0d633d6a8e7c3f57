"""`[bench.tune]`: planning, the final, and `farm best`."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.errors import BadInput
from farm.execution.finals import Candidate, finalists
from farm.matrix.overrides import parse_override
from farm.matrix.plan import Plan
from farm.matrix.planning import plan_run
from farm.matrix.request import Request
from farm.records import Case, Measure, Result, Source, Suite

TUNABLE = '[[bench]]\nbenchmark = "tunable.py:tunable"\nmeasure.max_samples = 12\n'


def planned(tmp_path, monkeypatch, text, *settings):
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))
    shutil.copy(Path(__file__).parents[1] / "benchmarks" / "tunable.py", tmp_path)
    (tmp_path / "matrix.toml").write_text(TUNABLE + text)
    groups = plan_run(Request(tmp_path / "matrix.toml", list(map(parse_override, settings))), print).groups()
    return [
        (json.loads(one.params)["best"], case.provider, *json.loads(case.config).values())
        for one in groups
        for case in one.cases
    ]


def test_filters_see_tuning_keys_and_leave_other_providers_alone(tmp_path, monkeypatch):
    text = """
        axes.best = [1, 2, 3]
        tune.tuned = { size = [7], dtype = ["fp16", "bf16"] }
        where = "size > best and not (dtype == 'bf16' and size == 4) and best < 3"
        exclude = [{ size = 4, best = 2 }]
        include = [{ best = 9, size = 2, dtype = "half" }, { best = 8, size = 50, provider = "tuned" }]
    """
    assert planned(tmp_path, monkeypatch, text, "size=2,4") == [
        *((1, "torch"), (1, "tuned", "float16", 2), (1, "tuned", "bfloat16", 2), (1, "tuned", "float16", 4)),
        (2, "torch"),
        *((9, "torch"), (9, "tuned", "float16", 2)),
    ]
    assert planned(tmp_path, monkeypatch, text)[-2:] == [(8, "tuned", "float16", 50), (8, "tuned", "bfloat16", 50)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tune.tuned.sise = 1", "tune.tuned.sise: unknown argument of tuned 'sise'. Did you mean 'size'?"),
        ("tune.tunde.size = 1", "Did you mean 'tuned'?"),
        ("tune.size = [1]", "under [bench.tune.PROVIDER]"),
        ("tune.tuned.best = 1", "names an axis too"),
        ("tune.tuned.size = { start = 1, stop = 10_000_000 }", "the limit is 5,000,000"),
    ],
)
def test_a_bad_tuning_table_is_named(tmp_path, monkeypatch, text, words):
    with pytest.raises(BadInput) as raised:
        planned(tmp_path, monkeypatch, f"axes.best = 1\n{text}")
    assert words in str(raised.value)


@given(st.lists(st.integers(0, 70), min_size=1, max_size=6))
def test_the_parts_of_a_point_are_consecutive_batches_that_hold_each_case_once(candidates):
    plan = Plan("", "", [])
    points = [
        ({"at": at}, (*(Case("b", "fwd", f'{{"size":{size}}}') for size in range(count)), Case("a", "fwd")))
        for at, count in enumerate(candidates)
    ]
    plan.add([Suite("one", "one", Source("one"), Measure(), baseline="a")], points)
    batches = list(plan.batches())
    found = [(group.params, case) for batch in batches for group in batch.groups for case in group.cases]
    assert len(found) == len(set(found)) == plan.cases == sum(candidates) + len(candidates)
    for number, part in ((number, batch.groups[0].part) for number, batch in enumerate(batches)):
        if part:
            siblings = batches[number - part.index :][: len(part.sizes)]
            assert [sum(len(group.cases) for group in one.groups) for one in siblings] == list(part.sizes)


def test_any_start_of_a_grid_is_a_fair_sample():
    cases = tuple(Case("b", "fwd", f'{{"a":{a},"b":{b}}}') for a in range(10) for b in range(100))
    plan = Plan("", "", [])
    plan.add([Suite("one", "one", Source("one"), Measure())], [({}, cases)])
    taken = [json.loads(case.config)["a"] for group in plan.groups() for case in group.cases]
    assert all(10 <= taken[:200].count(a) <= 30 for a in range(10))


def test_cards_of_different_models_are_compared_through_the_baseline():
    def candidate(size, us, card, baseline_us):
        result = Result("ok", checked=True, samples_us=(us,), baseline_us=baseline_us)
        return Candidate(Case("b", "fwd", str(size)), result, card, 0, size, 0)

    quick = [candidate(size, 10 + size, "H100", 10) for size in range(8)]
    assert [
        one.number for one in finalists([*quick, candidate(8, 27, "A100", 30)], Suite("", "", Source(""), Measure()))
    ] == [0, 1, 2, 8]


def test_the_final_decides_and_no_failure_wins(site):
    site.copy("tunable.py")
    site.call("workers", "start", "--cpus", "2", env={"LUCK": "1"})
    fail = site.write("fail", "")
    run = site.submit(TUNABLE + "axes.best = [6, 30]\ntune.tuned = { size = { start = 1, stop = 34 }, dtype = 'fp16' }")

    def outcome():
        rows = site.collect(run)
        best = json.loads(site.call("best", "out.parquet", "--format", "json").stdout)
        return rows, {one["params"]["best"]: one for one in best}

    rows, best = outcome()
    assert len(rows) == len({row["case_id"] for row in rows}) == sum(site.status(run)["counts"].values()) == 70
    tuned = {json.loads(row["config"])["size"]: row for row in rows[35:] if row["provider"] == "tuned"}
    assert list(tuned) == list(range(1, 35))  # whichever order they were taken in
    assert [tuned[size]["status"] for size in (3, 4, 5, 6)] == ["wrong", "crashed", "skipped", "error"]
    cause, figures, *_ = tuned[5]["detail"].splitlines()
    assert cause == "this config does not fit the card" and "300000" in figures
    assert best[30]["config"] == {"size": 30, "dtype": "float16"}
    assert tuned[7]["finalist"] and tuned[7]["median_us"] >= 6000  # it was the quickest only at first
    finals = [row for row in tuned.values() if row["finalist"]]
    assert len({(row["worker"], row["default_us"]) for row in finals}) == 1
    assert best[30]["gain"] == pytest.approx(tuned[30]["default_us"] / tuned[30]["median_us"])
    assert all(row["speedup"] for row in tuned.values() if row["status"] == "ok")
    assert len(tuned[20]["samples_us"]) < 12  # a clear loser

    smaller = json.loads(site.call("best", "out.parquet", "--format", "json", "--where", "size < 30").stdout)
    assert smaller[1]["config"]["size"] < 30

    fail.unlink()
    site.call("retry")
    rows, best = outcome()
    assert best[6]["config"]["size"] == 6
    assert len({row["default_us"] for row in rows[:35] if row["finalist"]}) == 1
    assert sum(site.status(run)["counts"].values()) == 70
